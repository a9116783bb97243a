"""The job that plans a prompt for a request and stores it as a version."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from core.backends.base import Backend
from core.backends.model_spec import Model
from core.inputs.request_files import validate_request
from core.limits import MAX_ROWS, validate_range
from core.planning.brainstorm import ReasoningLength
from core.planning.examples import select_examples
from core.planning.method_selection import PlanningMethod, resolve_method
from core.planning.pipeline import compute_plan_key, plan_prompt
from core.planning.retries import plan_with_retries
from core.planning.tree_plan import DEFAULT_ROW_COUNT, MAX_PLANNED_LEAVES, compute_tree_key, plan_tree
from core.prompt.carry_over import carry_over_edits
from core.prompt.model import PromptSpec
from core.prompt.tree import has_tree
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.journal import JournalledBackend
from simplestrat.jobs.usage import UsageEstimate, combine_usage, estimate_token_count
from simplestrat.jobs.validation import resolve_seed
from simplestrat.output_files import open_atomic
from simplestrat.planning.property_check import check_properties
from simplestrat.planning.settings import PlanningSettings
from simplestrat.prompts.prompt_files import format_prompt_file
from storage.jobs import update_job
from storage.prompts import (
    build_title,
    cache_plan,
    get_cached_plan,
    get_version,
    save_job_version,
    save_version,
)
from storage.tables import Origin, Version

TEST_CALL_COUNT = 80  # five samples of 14 strata, two lists and their checks
NO_TREE_WARNING = (
    "The planner listed no usable topics, so only the style facets vary the rows. "
    "Propose again, add guidance or examples, or choose a stronger planner."
)


class Proposal(NamedTuple):
    prompt: PromptSpec  # with the user's settings and pins
    form: str  # a `ReasoningLength`, or "tree"
    is_cached: bool
    warning: str = ""
    cache_entry: tuple[str, PromptSpec] | None = None


def estimate_planning_usage(request: str, row_count: int = DEFAULT_ROW_COUNT) -> UsageEstimate:
    """Estimate one proposal with full-length reasoning, and its test. A tree for 100 rows costs no more."""
    call_count = max(9, 9 * min(row_count, MAX_PLANNED_LEAVES) // DEFAULT_ROW_COUNT)
    request_tokens = estimate_token_count(request)
    test = UsageEstimate(TEST_CALL_COUNT, 70 + request_tokens, 25)
    return combine_usage([UsageEstimate(call_count, 350 + request_tokens, 550), test])


def build_planning_settings(
    request: str,
    model: Model,
    form: ReasoningLength | None = None,
    *,
    method: str = PlanningMethod.AUTO,
    row_count: int = DEFAULT_ROW_COUNT,
    guidance: str | None = None,
    examples: Iterable[str] | None = None,
    again: bool = False,
    parent: Version | None = None,
    seed: int | None = None,
    output: Path | None = None,
) -> PlanningSettings:
    """Build the settings. `again` or a `seed` bypasses the cache.

    `parent` is the version to derive from. Its guidance and examples are the defaults.
    """
    inherited = parent.prompt if parent else PromptSpec(request=validate_request(request))
    return PlanningSettings.validate_input(
        {
            "request": validate_request(request),
            "model": model,
            "form": form,
            "seed": resolve_seed(seed),
            "use_cache": not again and seed is None,
            "parent_id": parent.id if parent else None,
            "output": str(output) if output else None,
            "method": method,
            "row_count": validate_range("number of rows", row_count, 1, MAX_ROWS),
            "guidance": inherited.guidance if guidance is None else guidance,
            "examples": inherited.examples if examples is None else select_examples(examples),
        }
    )


def create_planning_job(settings: PlanningSettings, max_cost: float | None = None) -> int:
    prompt_id = get_version(settings.parent_id).prompt_id if settings.parent_id else None
    subject = "Properties" if settings.method is PlanningMethod.SIMPLESTRAT else "Strata"
    title = f"{subject} for “{build_title(settings.request)}”"
    return settings.create_job(title, prompt_id, max_cost)


def run_planning_job(context: JobContext, settings: PlanningSettings) -> dict[str, Any]:
    version, result = propose_version(context, settings)
    if settings.output:
        with open_atomic(Path(settings.output)) as file:
            file.write(format_prompt_file(version))
    return result


def propose_version(
    context: JobContext, settings: PlanningSettings, final: bool = True
) -> tuple[Version, dict[str, Any]]:
    """Return the new version and the job result. A `final` version has an active facet, and is tested.

    Otherwise it is the input of a calibration, which measures every stratum, so one proposal is enough.
    """
    parent = get_version(settings.parent_id) if settings.parent_id else None
    base = parent.prompt if parent else PromptSpec(request=settings.request)
    base = base.replace(guidance=settings.guidance, examples=settings.examples)
    backend = context.open_backend(settings.model)
    context.set_stage("Opening the model")
    proposal = _propose_prompt(context, backend, settings, base, final)
    planner = (backend.info.name, proposal.form)
    if parent:
        version = save_job_version(
            proposal.prompt, Origin.PROPOSED, parent, context.job, final=final, proposed_by=planner
        )
    else:
        job_id = context.job.id if final else None
        version = save_version(proposal.prompt, Origin.PROPOSED, job_id=job_id, proposed_by=planner)
    if proposal.cache_entry and not (proposal.is_cached or proposal.warning):
        cache_plan(proposal.cache_entry[0], version.prompt_id, proposal.cache_entry[1])
    update_job(context.job.id, prompt_id=version.prompt_id)
    result: dict[str, Any] = {"version_id": version.id, "cached": proposal.is_cached}
    return version, (result | {"warning": proposal.warning}) if proposal.warning else result


def _propose_prompt(
    context: JobContext, backend: JournalledBackend, settings: PlanningSettings, base: PromptSpec, final: bool
) -> Proposal:
    def check_proposal(scoped: Backend, proposal: PromptSpec) -> PromptSpec:
        return (
            proposal if base.reply_schema else check_properties(context, backend, scoped, proposal, seed)[0]
        )

    def get_cached(key: str) -> PromptSpec | None:
        cached = get_cached_plan(key) if settings.use_cache else None
        return cached if cached and cached.get_active_facets() else None

    info, address, seed = backend.info, settings.model.cache_identity, settings.seed
    tree_key = compute_tree_key(base, info, address, settings.method.value, settings.row_count)
    if tree := get_cached(tree_key):
        return Proposal(tree, PlanningMethod.TREE, is_cached=True)

    form = settings.form or ReasoningLength.for_model(info)
    request = f"{settings.request} {base.guidance}".strip()
    key = compute_plan_key(request, info, address, form)
    cached = get_cached(key)
    # The token limit of a cached plan shows short answers without a call.
    measured = base.replace(max_tokens=min(base.max_tokens, cached.max_tokens)) if cached else base
    if resolve_method(backend, measured, settings.method, seed, context) is PlanningMethod.TREE:
        tree = plan_tree(backend, base, settings.row_count, seed, context)
        warning = "" if has_tree(tree) else NO_TREE_WARNING
        return Proposal(tree, PlanningMethod.TREE, False, warning, (tree_key, tree))

    if cached:
        planned, warning = cached, ""
    elif final:
        planned, warning = plan_with_retries(backend, request, form, seed, context, check_proposal)
    else:
        planned, warning = plan_prompt(backend, request, form, seed, context), ""
    prompt = carry_over_edits(
        planned, base if settings.parent_id else base.replace(max_tokens=planned.max_tokens)
    )
    is_checked = final and not base.reply_schema
    return Proposal(prompt, form, bool(cached), warning, (key, planned) if is_checked else None)
