"""Create and run the job that computes exact answer distributions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from core.answers.answer_set import Answer, AnswerSet
from core.answers.extraction import AnswerExtractor
from core.backends.model_spec import Model
from core.calibration.first_letter import find_common_word
from core.calibration.strata_pool import AUTOMATIC_MARKERS, select_matching_strata
from core.errors import InputError
from core.exact.conditional import compute_conditional
from core.exact.distribution import ExactMixture
from core.exact.reply_probabilities import (
    BUDGET_FOR_MANY_STRATA,
    BUDGET_FOR_ONE_ANSWER,
    get_default_token_budget,
)
from core.exact.reply_variants import list_answer_forms
from core.exact.strata_selection import select_strata
from core.limits import validate_range
from core.prompt.distribution import StratumDistribution
from core.prompt.model import PromptSpec, Stratum
from simplestrat.exact.formatting import format_exact_json, write_exact_csv
from simplestrat.exact.loader import load_probabilities
from simplestrat.exact.results import load_exact_report
from simplestrat.exact.settings import ExactSettings
from simplestrat.jobs.context import JobContext
from simplestrat.model_catalog import get_exact_temperatures, resolve_temperatures
from simplestrat.output_files import open_atomic, validate_output_path
from storage.probabilities import ProbabilitySource
from storage.prompts import build_title, get_version
from storage.tables import Version

CURVE_TEMPERATURES = (0.0, 0.15, 0.3, 0.5, 0.7, 1.0, 1.25, 1.5)  # one forward pass serves all of them
MAX_TOKEN_BUDGET = 100_000
MAX_PROBABILITIES = 5_000_000  # names and aliases × strata × temperatures
RARE_ANSWER_RATIO = 0.1  # of an answer's target share


def get_curve_temperatures(model: Model) -> tuple[float, ...]:
    supported = get_exact_temperatures(model)
    return CURVE_TEMPERATURES if supported is None else supported


def validate_exact_inputs(
    prompt: PromptSpec, model: Model, answers: AnswerSet | None, temperatures: Sequence[float]
) -> None:
    """Raise `InputError` if the distribution cannot be computed. Makes no model call."""
    supported = get_exact_temperatures(model)
    if supported == ():
        raise InputError(
            f"{model.name} does not give its probabilities. Choose an hf/ or vllm/ model, or sample instead."
        )
    resolve_temperatures(model, temperatures)
    if supported and (unsupported := set(temperatures) - set(supported)):
        raise InputError(
            f"{model.name} gives exact probabilities at temperatures 0 and 1 only; got {min(unsupported):g}. "
            "Choose one of those, or load the model as hf/."
        )
    if supported and not answers:
        raise InputError(f"{model.name} can score listed answers, but not enumerate. Give an answer set.")
    if prompt.reply_schema:
        raise InputError(
            "This prompt has a reply schema, and constrained decoding changes the model's probabilities. "
            "Remove the schema for exact values, or sample instead."
        )
    size = len(select_strata(StratumDistribution(prompt)).weights) * len(temperatures)
    if answers and (size := size * len(list_answer_forms(answers))) > MAX_PROBABILITIES:
        raise InputError(
            f"Answers × strata × temperatures is {size:,} probabilities, over the limit of "
            f"{MAX_PROBABILITIES:,}. Reduce one of them, or omit the answer set to enumerate."
        )


def create_exact_job(
    version: Version,
    model: Model,
    answers: AnswerSet | None,
    temperatures: Sequence[float] = (),
    *,
    merges: Mapping[str, str] | None = None,
    baseline_only: bool = False,
    budget: int | None = None,
    output: Path | None = None,
    as_json: bool = False,
) -> int:
    """Store the job and return its id. `temperatures` defaults to those of the page's curve."""
    temperatures = sorted(set(temperatures or get_curve_temperatures(model)))
    prompt = version.prompt.remove_strata() if baseline_only else version.prompt
    validate_exact_inputs(prompt, model, answers, temperatures)
    budget = get_default_token_budget(answers is not None) if budget is None else budget
    settings = ExactSettings(
        version_id=version.id,
        model=model,
        temperatures=tuple(temperatures),
        answers=answers,
        merges=dict(merges or {}),
        stratified=not baseline_only and bool(prompt.get_active_facets()),
        budget=validate_range("token budget", budget, 1, MAX_TOKEN_BUDGET),
        output=str(validate_output_path(output, (".json", ".csv"))) if output else None,
        as_json=as_json,
    )
    return settings.create_job(f"Exact distribution of “{build_title(prompt.request)}”", version.prompt_id)


def run_exact_job(context: JobContext, settings: ExactSettings) -> dict[str, Any]:
    context.set_stage("Opening the model")
    backend, prompt = context.open_backend(settings.model), get_version(settings.version_id).prompt
    strata = select_strata(StratumDistribution(prompt)).weights if settings.stratified else {}
    extractor = AnswerExtractor(prompt.request, settings.answers, settings.merges)
    extractors = dict.fromkeys(map(prompt.build_messages, ((), *strata)), extractor)
    decline_reply = prompt.wording.get_decline_reply()
    load_probabilities(
        context, backend, settings.temperatures, settings.budget, extractors, decline_reply=decline_reply
    )
    result = ProbabilitySource.from_info(backend.info)._asdict()
    if settings.output:
        report = load_exact_report(settings, result)
        with open_atomic(Path(settings.output)) as file:
            if settings.output.lower().endswith(".csv"):
                curves = {method: {report.temperature: m} for method, m in report.mixtures.items()}
                write_exact_csv(curves, file)
            else:
                print(format_exact_json(report, ensure_ascii=False), file=file)
    return result


def compute_exact_mixtures(
    context: JobContext, model: Model, prompt: PromptSpec, answers: AnswerSet, temperatures: Sequence[float]
) -> dict[float, ExactMixture]:
    """Return the mixture at each temperature, within any job.

    With letters and clues there are too many strata to score every answer under each. Only the answers that
    are rare after enumeration are scored, under the strata that fit them, so the KL is an upper bound.
    """
    validate_exact_inputs(prompt, model, answers, temperatures)
    backend, strata = context.open_backend(model), select_strata(StratumDistribution(prompt))
    extractor = AnswerExtractor(prompt.request, answers)
    prompts = {stratum: prompt.build_messages(stratum) for stratum in strata.weights}

    def compute_mixtures(
        scored: Mapping[Stratum, Sequence[Answer]], budget: int
    ) -> dict[float, ExactMixture]:
        extractors = {
            m: AnswerExtractor(prompt.request, AnswerSet(answers=tuple(scored[s])) if s in scored else None)
            for s, m in prompts.items()
        }
        table, mixtures = load_probabilities(context, backend, temperatures, budget, extractors), {}
        for t in temperatures:
            conditionals = {
                s: compute_conditional(table[m][t], prompt.get_decline_reply(s), extractor, prompt.request)
                for s, m in prompts.items()
            }
            mixtures[t] = ExactMixture(strata, conditionals, answers)
        return mixtures

    has_letters = any(facet.reasoning in AUTOMATIC_MARKERS for facet in prompt.facets)
    if not ((prompt.fitted or has_letters) and get_exact_temperatures(model) is None):
        return compute_mixtures(dict.fromkeys(prompts, answers.answers), get_default_token_budget(True))
    budget = BUDGET_FOR_ONE_ANSWER if prompt.fitted else BUDGET_FOR_MANY_STRATA
    enumerated = compute_mixtures({}, budget)
    p, target = enumerated[max(temperatures)].per_attempt.answers, answers.target_shares
    rare: dict[Stratum, list[Answer]] = {}
    heaviest, common_word = max(prompts, key=strata.weights.__getitem__), find_common_word(answers.names)
    for answer in answers.answers:
        if p[answer.name] < RARE_ANSWER_RATIO * target[answer.name]:
            for stratum in {heaviest, *select_matching_strata(prompt, prompts, answer, common_word)}:
                rare.setdefault(stratum, []).append(answer)
    return compute_mixtures(rare, budget) if rare else enumerated
