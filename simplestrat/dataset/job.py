"""Create, extend and run a dataset job, which delivers a number of usable rows from one version."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from core.backends.model_spec import PROVIDERS, Model
from core.errors import CancelledError, InputError, ModelError, SimpleStratError
from core.inputs.request_files import MAX_REQUESTS, MAX_STRATIFIED_REQUESTS, RequestTable, validate_request
from core.limits import validate_max_tokens
from core.planning.method_selection import PlanningMethod
from core.prompt.tree import has_tree
from core.sampling.attempts import MAX_MALFORMED, MAX_REJECTIONS, Attempt, SamplingConfig
from core.sampling.methods import BASELINE_METHOD, DATASET_METHODS, METHODS, validate_method
from core.sampling.retry_policy import RetryPolicy
from core.sampling.row_assignment import PerRequestAssignment, RowAssignment
from core.sampling.sampler import RowSampler
from core.sampling.summary import Summary
from simplestrat.dataset.acceptance import AcceptFunction, get_accept_name, resolve_accept_function
from simplestrat.dataset.imported_run import complete_imported_rows, open_rebalance_assignment
from simplestrat.dataset.output import describe_partial_export, validate_export_path, write_output
from simplestrat.dataset.preview_baseline import compare_preview
from simplestrat.dataset.results import DatasetReader
from simplestrat.dataset.row_checks import open_validator, resolve_label_check
from simplestrat.dataset.settings import MAX_SEMANTIC_ROWS, DatasetSettings, DuplicatePolicy
from simplestrat.dataset.tree_growth import TreeGrower, can_grow_tree, list_checkpoints
from simplestrat.jobs.committer import IDLE_SECONDS
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.runs import open_run
from simplestrat.jobs.validation import resolve_seed, validate_sample_count
from simplestrat.model_catalog import resolve_temperatures
from simplestrat.planning.per_request import plan_each_request, remove_proposed_facets
from storage.artifacts import JobArtifact
from storage.datasets import DatasetRequest, get_requests, iter_attempt_pages
from storage.jobs import JobState
from storage.prompts import build_title
from storage.runs import decode_attempt, encode_attempt
from storage.source_columns import build_column_artifacts
from storage.tables import Job, Run, SavedAttempt, Version


def get_default_max_attempts(row_count: int) -> int:
    return 3 * row_count + 30  # the constant keeps a short run from reaching the limit by chance


def get_concurrency(model: Model) -> int | None:
    """Return the number of concurrent calls, or None for a model in this process."""
    if model.provider == "hf":
        return None
    return model.concurrency or PROVIDERS[model.provider].default_concurrency


def create_dataset_job(
    version: Version,
    model: Model,
    row_count: int,
    *,
    method: str = "simplestrat",
    temperature: float | None = None,
    seed: int | None = None,
    requests: Sequence[str] = (),
    request_file: Path | None = None,
    planner: Model | None = None,
    planning_method: str = PlanningMethod.AUTO,
    judge: Model | None = None,
    extractor: Model | None = None,
    duplicates: DuplicatePolicy = "keep",
    check_labels: bool | None = None,
    accept: AcceptFunction | None = None,
    rubric: Sequence[str] = (),
    grow_tree: bool = True,
    max_attempts: int | None = None,
    output: Path | None = None,
    preview: bool = False,
    max_cost: float | None = None,
) -> int:
    """Store a job and return its id. `row_count` is the total over all `requests`.

    Only the name of `accept` is stored: run the job within `use_accept_function`.
    """
    validate_row_count(row_count, duplicates)
    _validate_requests(requests, planner)
    if planning_method != PlanningMethod.AUTO and not planner:
        raise InputError(
            "A planning method applies only if each request is stratified. Add that, or remove it."
        )
    if method not in DATASET_METHODS:
        raise InputError(f'A dataset\'s method must be one of {", ".join(DATASET_METHODS)}; got "{method}".')
    if method == BASELINE_METHOD and (planner or judge):
        raise InputError("A baseline has no strata to plan or to judge. Drop the baseline, or those options.")
    # With a planner, the prompt itself needs no facets.
    validate_method(BASELINE_METHOD if planner else method, version.prompt)
    prompt = METHODS[method].get_sampled_prompt(version.prompt)
    table = requests if isinstance(requests, RequestTable) else RequestTable()
    settings = DatasetSettings.validate_input(
        {
            "version_id": version.id,
            "model": model,
            "row_count": row_count,
            "method": method,
            "temperature": resolve_temperatures(model, [] if temperature is None else [temperature])[0],
            "seed": resolve_seed(seed),
            "request_count": len(requests),
            "request_file": request_file and str(request_file.expanduser().absolute()),
            "source_columns": table.columns,
            "planner": planner and planner.with_batch(False),
            "planning_method": planning_method,
            "judge": judge and judge.with_batch(False),
            "extractor": extractor and extractor.with_batch(False),
            "duplicates": duplicates,
            "check_labels": resolve_label_check(check_labels, prompt, model, judge),
            "accept_name": get_accept_name(accept),
            "rubric": [rubric] if isinstance(rubric, str) else rubric,
            "grow_tree": grow_tree and can_grow_tree(prompt, model, method, len(requests)),
            "max_attempts": _resolve_max_attempts(max_attempts, row_count),
            "output": str(validate_export_path(output)) if output else None,
            "preview": preview,
            "compare_preview": preview and method != BASELINE_METHOD and not requests,
        }
    )
    subject = f"{len(requests):,} requests" if requests else f"“{build_title(version.prompt.request)}”"
    rows = [{"number": number, "text": validate_request(text)} for number, text in enumerate(requests)]
    artifacts = build_column_artifacts(table.rows)
    return settings.create_job(
        f"A dataset of {subject}", version.prompt_id, max_cost, {DatasetRequest: rows, JobArtifact: artifacts}
    )


def validate_row_count(row_count: int, duplicates: DuplicatePolicy) -> int:
    if validate_sample_count(row_count) > MAX_SEMANTIC_ROWS and duplicates == "semantic":
        raise InputError(
            f"Semantic duplicates can be dropped from at most {MAX_SEMANTIC_ROWS:,} rows; got {row_count:,}. "
            "Generate fewer rows, or drop near duplicates instead."
        )
    return row_count


def _validate_requests(requests: Sequence[str], planner: Model | None) -> None:
    if isinstance(requests, str):
        raise InputError("requests must be a list of strings; got one string.")
    if planner and not requests:
        raise InputError("Stratifying each request needs a table of requests. Pass one with --requests.")
    if len(requests) > MAX_REQUESTS:
        raise InputError(f"There are {len(requests):,} requests, over {MAX_REQUESTS:,}. Split the table.")
    if planner and len(requests) > MAX_STRATIFIED_REQUESTS:
        raise InputError(
            f"At most {MAX_STRATIFIED_REQUESTS:,} requests can be stratified individually; "
            f"got {len(requests):,}. Split the table, or let them share the prompt's facets."
        )


def _resolve_max_attempts(max_attempts: int | None, row_count: int) -> int:
    if max_attempts is not None and max_attempts < row_count:
        raise InputError(f"max_attempts must be at least the row count, {row_count:,}; got {max_attempts:,}.")
    return max_attempts or get_default_max_attempts(row_count)


def build_extension_params(
    job: Job,
    row_count: int | None = None,
    max_tokens: int | None = None,
    max_attempts: int | None = None,
    output: Path | None = None,
) -> dict[str, Any]:
    """Return the params that continue `job` past its preview, to `row_count`, or at its missing rows."""
    dataset = DatasetReader(job)
    settings, summary = dataset.settings, dataset.summary
    row_count = (
        settings.row_count if row_count is None else validate_row_count(row_count, settings.duplicates)
    )
    if settings.source and row_count != settings.row_count:
        original_id = settings.source.parent_id if settings.source.rebalance else job.id
        raise InputError(
            f"Job {job.id} has imported rows, so it cannot be extended. "
            f"Use: simplestrat rebalance {original_id} -n {row_count}"
        )
    if row_count < settings.current_row_count:
        raise InputError(
            f"Job {job.id} can grow but not shrink: the row count must be at least "
            f"{settings.current_row_count:,}; got {row_count:,}."
        )
    resolve_accept_function(dataset, row_count)
    extra_attempts = get_default_max_attempts(row_count) - get_default_max_attempts(settings.row_count)
    attempt_limit = settings.max_attempts + max(extra_attempts, 0)
    is_short = job.status == JobState.DONE and not settings.preview and summary.rows < settings.row_count
    adds_pass = max_tokens is not None or (is_short and row_count == settings.row_count)
    if adds_pass:
        retry_attempts = get_default_max_attempts(row_count - summary.delivered)
        attempt_limit = max(attempt_limit, summary.attempts + retry_attempts)
    return settings.replace(
        row_count=row_count,
        preview=False,
        passes=settings.passes + adds_pass,
        max_tokens=settings.max_tokens if max_tokens is None else validate_max_tokens(max_tokens),
        max_attempts=attempt_limit
        if max_attempts is None
        else _resolve_max_attempts(max_attempts, row_count),
        output=str(validate_export_path(output, settings.request_file)) if output else settings.output,
    ).to_params()


def build_resume_params(
    job: Job,
    row_count: int | None = None,
    max_tokens: int | None = None,
    max_attempts: int | None = None,
    output: Path | None = None,
) -> dict[str, Any]:
    """Like `build_extension_params`, but only finish a stopped preview: its forecast has not been shown."""
    settings = DatasetSettings.from_job(job)
    if job.status == JobState.DONE or not settings.preview or row_count is not None:
        return build_extension_params(job, row_count, max_tokens, max_attempts, output)
    if (max_tokens, max_attempts, output) != (None, None, None):
        raise InputError(f"Job {job.id} is an unfinished preview. Resume it first, or pass a row count.")
    resolve_accept_function(DatasetReader(job), settings.current_row_count)
    return settings.to_params()


def run_dataset_job(context: JobContext, settings: DatasetSettings) -> dict[str, Any]:
    output = None if settings.preview else settings.output
    try:
        summary = _generate_dataset(context, DatasetReader(context.job))
    except (CancelledError, KeyboardInterrupt, ModelError) as error:
        with suppress(SimpleStratError):  # an export failure must not mask `error`
            context.flush_rows()
            if output and (dataset := DatasetReader(context.job.id)).summary.rows:
                write_output(dataset, Path(output))
                error.add_note(f"The first {describe_partial_export(dataset)}")
        raise
    if output and summary.rows:
        context.set_stage("Writing the file")
        context.flush_rows()
        write_output(DatasetReader(context.job.id), Path(output))
    return summary.model_dump(mode="json")


def _generate_dataset(context: JobContext, dataset: DatasetReader) -> Summary:
    settings = dataset.settings
    if settings.source and settings.source.row_count == settings.row_count:
        context.publish_result((summary := complete_imported_rows(context, dataset)).model_dump(mode="json"))
        return summary
    model = settings.model.with_batch(False) if settings.preview else settings.model
    backend = context.open_backend(model)
    context.set_stage("Opening the model")
    run = open_run(context, backend, dataset.version.id, settings.method, settings.temperature, settings.seed)
    config = SamplingConfig(
        run.key,
        dataset.prompt,
        settings.temperature,
        settings.seed,
        settings.max_attempts,
        row_count=settings.current_row_count,
        max_tokens=settings.max_tokens,
        concurrency=get_concurrency(model),
    )
    passes = settings.passes
    retry_policy = RetryPolicy(MAX_REJECTIONS * passes, MAX_MALFORMED * passes, redraw_cut_off=True)
    if settings.check_labels and has_tree(dataset.prompt):  # a mislabelled row is usually its leaf's fault
        retry_policy = replace(retry_policy, misses_per_redraw=1)
    assignment, summary = _build_assignment(context, dataset, run)
    grower = None
    if settings.grow_tree and list_checkpoints(dataset.version.prompt, settings.current_row_count):
        grower = TreeGrower(context, backend, dataset, run)
        assignment = grower.assignment
    with open_validator(context, dataset, assignment) as validator:
        sampler = RowSampler(backend, config, assignment, retry_policy, validator, summary)
        sampler.restore_attempts(_load_attempts(context, run, summary.attempts))
        if settings.preview:
            context.set_stage("Trying one stratum for repeats")
            sampler.run_pilot()
        row_count = settings.current_row_count
        if grower:
            for checkpoint in grower.iter_checkpoints(sampler.started_count):
                _sample_rows(context, sampler, run, row_count, checkpoint)
                if sampler.build_summary().attempts >= settings.max_attempts:
                    break
                grower.apply_checkpoint(checkpoint)
        _sample_rows(context, sampler, run, row_count, row_count)
    if settings.preview and settings.compare_preview:
        compare_preview(context, backend, config)
    return sampler.build_summary()


def _build_assignment(context: JobContext, dataset: DatasetReader, run: Run) -> tuple[RowAssignment, Summary]:
    """Return the row assignment, and the summary updated with any per-request planning."""
    settings, summary, requests = dataset.settings, dataset.summary, dataset.load_requests()
    if settings.source:
        return open_rebalance_assignment(context, dataset, run), summary
    even = METHODS[settings.method].even
    if not settings.planner:
        return RowAssignment(dataset.prompt, settings.seed, even, requests), summary
    start_time = time.monotonic()
    used_requests = get_requests(context.job.id, range(min(settings.current_row_count, len(requests))))
    prompts = plan_each_request(
        context,
        settings.planner,
        dataset.prompt,
        list(used_requests.values()),
        settings.seed,
        settings.planning_method,
        math.ceil(settings.row_count / len(requests)) * len(used_requests),  # a preview plans only some
    )
    shared_prompt = remove_proposed_facets(dataset.prompt)
    shared_facets = shared_prompt.get_active_facets()
    summary = summary.replace(
        planning_seconds=summary.planning_seconds + time.monotonic() - start_time,
        planned=len(prompts),
        unstratified=[i for i, prompt in enumerate(prompts) if prompt.get_active_facets() == shared_facets],
    )
    return PerRequestAssignment(shared_prompt, settings.seed, even, requests, prompts), summary


def _load_attempts(context: JobContext, run: Run, expected_count: int) -> Iterator[Attempt]:
    loaded_count = 0
    for page in iter_attempt_pages(run):
        context.set_stage("Reading the stored replies", loaded_count, max(loaded_count, expected_count))
        loaded_count += len(page)
        yield from map(decode_attempt, page)


def _sample_rows(context: JobContext, sampler: RowSampler, run: Run, row_count: int, row_limit: int) -> None:
    def publish_summary() -> None:
        context.publish_result(sampler.build_summary().model_dump(mode="json"))

    publish_time = 0.0
    try:
        for batch in sampler.generate_batches(row_limit):
            context.set_stage("Generating", sampler.delivered_count, row_count)
            for attempt in batch:
                context.save_row(SavedAttempt, encode_attempt(run.id, attempt))
                context.set_completed(sampler.delivered_count)
                if time.monotonic() - publish_time > IDLE_SECONDS:
                    publish_summary()
                    publish_time = time.monotonic()
            publish_summary()
    finally:
        publish_summary()
