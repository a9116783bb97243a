"""Create and run a comparison job: one run per method and temperature."""

import itertools
from collections.abc import Sequence
from typing import Any

from core.answers.outcome import Outcome
from core.backends.model_spec import Model
from core.errors import InputError
from core.limits import validate_max_tokens
from core.metrics import select_temperature_nearest_one
from core.sampling.attempts import UNUSABLE_OUTCOMES, SamplingConfig
from core.sampling.methods import METHODS, validate_method
from simplestrat.calibration.job import get_or_create_calibrated_version
from simplestrat.calibration.settings import CalibrationConfig
from simplestrat.comparison.settings import ComparisonSettings
from simplestrat.comparison.versions import ensure_stratified_version
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.runs import open_run
from simplestrat.jobs.validation import resolve_seed, validate_sample_count
from simplestrat.model_catalog import resolve_temperatures
from storage.prompts import build_title, get_version
from storage.runs import count_outcomes, count_replies, encode_attempt
from storage.tables import Job, Run, SavedAttempt, Version


def create_comparison_job(
    version: Version,
    model: Model,
    methods: Sequence[str],
    attempt_count: int,
    temperatures: Sequence[float] = (),
    *,
    seed: int | None = None,
    max_cost: float | None = None,
) -> int:
    validate_sample_count(attempt_count)
    if not methods:
        raise InputError("No method is chosen. Choose at least one.")
    for method in methods:
        validate_method(method, version.prompt)
    settings = ComparisonSettings(
        version_id=version.id,
        model=model,
        methods=tuple(dict.fromkeys(methods)),
        temperatures=resolve_temperatures(model, temperatures),
        attempt_count=attempt_count,
        seed=resolve_seed(seed),
    )
    title = f"{attempt_count:,} samples of “{build_title(version.prompt.request)}”"
    return settings.create_job(title, version.prompt_id, max_cost)


def get_token_limit(job: Job) -> int:
    """Return the token limit of the job's latest pass."""
    settings = ComparisonSettings.from_job(job)
    return (get_version(settings.version_id).prompt.max_tokens, *settings.redo_token_limits)[-1]


def build_redo_params(job: Job, max_tokens: int | None = None) -> dict[str, Any]:
    """Return the job's params with one more pass over the rows whose last reply is unusable."""
    limit = get_token_limit(job) if max_tokens is None else validate_max_tokens(max_tokens)
    settings = ComparisonSettings.from_job(job)
    return settings.replace(redo_token_limits=(*settings.redo_token_limits, limit)).to_params()


def run_comparison_job(context: JobContext, settings: ComparisonSettings) -> dict[str, Any]:
    """Sample all runs, interleaving their batches."""
    versions = {method: _resolve_sampled_version(context, settings, method) for method in settings.methods}
    backend = context.open_backend(settings.model)
    context.set_stage("Opening the model")
    runs, batch_iterators = [], []
    for temperature, method in itertools.product(settings.temperatures, settings.methods):
        seed, limits = settings.seed, settings.redo_token_limits
        runs.append(run := open_run(context, backend, versions[method].id, method, temperature, seed))
        prompt = get_version(run.version_id).prompt  # a resumed run keeps its stored version
        config = SamplingConfig(
            run.key, prompt, run.temperature, seed, settings.attempt_count, redo_token_limits=limits
        )
        batch_iterators.append(METHODS[method].generate_batches(backend, config))
    stage, replayed_count, total_count = "Sampling", 0, settings.attempt_count * len(runs)
    if settings.redo_token_limits:  # the progress excludes the stored attempts, which are only replayed
        stored_counts = [sum(count_outcomes(run.id).values()) for run in runs]
        unsampled_count = sum(max(settings.attempt_count - count, 0) for count in stored_counts)
        stage, replayed_count = "Redoing", sum(stored_counts)
        total_count = unsampled_count + sum(map(_count_redoable_rows, runs))
    completed_count = attempt_count = 0
    for batches in itertools.zip_longest(*batch_iterators):
        for run, batch in zip(runs, batches, strict=True):
            context.set_stage(stage, completed_count, total_count)
            for attempt in batch or ():
                if attempt.outcome is not Outcome.OFF_SCHEMA:
                    attempt.reason = ""  # redundant with the outcome and the raw reply
                context.save_row(SavedAttempt, encode_attempt(run.id, attempt))
                attempt_count += 1
                completed_count = min(max(attempt_count - replayed_count, 0), total_count)
                context.set_completed(completed_count)
    return {}


def _count_redoable_rows(run: Run) -> int:
    replies = count_replies(run.id) if METHODS[run.method].samples_rows else ()
    return sum(reply.occurrences for reply in replies if reply.outcome in UNUSABLE_OUTCOMES)


def _resolve_sampled_version(context: JobContext, settings: ComparisonSettings, method: str) -> Version:
    """Return the calibrated version for a calibrated method, and an uncalibrated one for the others."""
    version = get_version(settings.version_id)
    if not METHODS[method].calibrated:
        return ensure_stratified_version(version) if METHODS[method].uses_strata else version
    temperature = select_temperature_nearest_one(settings.temperatures)  # one calibration per sweep
    model, seed = settings.model, settings.seed
    config = CalibrationConfig(
        model=model, planner=model, temperature=temperature, seed=seed, scales_budget=True
    )
    return get_or_create_calibrated_version(context, version, config)
