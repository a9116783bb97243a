"""Create and run the job that turns a version, or a bare request, into a calibrated version."""

from pathlib import Path
from typing import Any

from core.answers.answer_set import AnswerSet, format_answer_lines
from core.answers.extraction import LONG_ANSWER_CHARACTERS
from core.backends.model_spec import Model
from core.calibration.report import Calibration
from core.calibration.strata_pool import StrataPool
from core.errors import CalibrationError, InputError
from core.limits import validate_range
from core.prompt.model import PromptSpec
from core.prompt.tree import has_tree
from simplestrat.calibration.results import (
    REPORT_ARTIFACT,
    StoredCalibration,
    find_refittable_job,
    load_calibration_report,
)
from simplestrat.calibration.service import calibrate_prompt
from simplestrat.calibration.settings import DEFAULT_CALL_BUDGET, CalibrationConfig, CalibrationSettings
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.model_roles import list_job_models
from simplestrat.jobs.results import get_job
from simplestrat.jobs.usage import UsageEstimate, estimate_sampling_usage
from simplestrat.jobs.validation import resolve_seed
from simplestrat.model_catalog import resolve_temperatures
from simplestrat.output_files import open_atomic, validate_output_path
from simplestrat.planning.job import propose_version
from simplestrat.planning.settings import PlanningSettings
from simplestrat.prompts.library import format_prompt_file
from storage.artifacts import get_artifact, save_artifact
from storage.prompts import build_title, get_version, list_versions, save_job_version
from storage.tables import Origin, Version

CALL_BUDGET_RANGE = (150, 100_000)
MAX_TARGET_ANSWERS = 2_000
PLAN_ARTIFACT = "plan"


def estimate_calibration_usage(prompt: PromptSpec, budget: int | None = None) -> UsageEstimate:
    """Assume that the whole `budget` is used, or as much as the default allows for about 25 answers."""
    budget = budget or DEFAULT_CALL_BUDGET
    sampling = estimate_sampling_usage(prompt)
    return UsageEstimate(budget, sampling.input_tokens + 60, sampling.output_tokens + 10)


def create_calibration_job(
    start: Version | PlanningSettings,
    model: Model,
    temperature: float | None = None,
    *,
    planner: Model | None = None,
    budget: int | None = None,
    target: AnswerSet | None = None,
    seed: int | None = None,
    output: Path | None = None,
    survey_output: Path | None = None,
    max_cost: float | None = None,
) -> int:
    version = start if isinstance(start, Version) else None
    if version and (target or not has_tree(version.prompt)):
        StrataPool(version.prompt)  # raises if the prompt cannot be calibrated
    config = CalibrationConfig(
        model=model,
        planner=planner or model,
        temperature=resolve_temperatures(model, [] if temperature is None else [temperature])[0],
        seed=resolve_seed(seed),
        budget=validate_range(
            "call budget", DEFAULT_CALL_BUDGET if budget is None else budget, *CALL_BUDGET_RANGE
        ),
        scales_budget=budget is None,
        target=target and _validate_target(target, version),
    )
    settings = CalibrationSettings(
        version_id=version.id if version else None,
        plan=None if isinstance(start, Version) else start,
        config=config,
        refitted_job=version and find_refittable_job(version, config),
        output=str(validate_output_path(output, [".json"])) if output else None,
        survey_output=str(validate_output_path(survey_output, [".txt"])) if survey_output else None,
    )
    title = f"Calibration of “{build_title((start.prompt if isinstance(start, Version) else start).request)}”"
    return settings.create_job(title, version.prompt_id if version else None, max_cost)


def get_calibration_config(calibrated: Version) -> CalibrationConfig | None:
    """Return the settings of the calibration or comparison job that produced `calibrated`."""
    job, fitted = get_job(calibrated.job_id) if calibrated.job_id else None, calibrated.prompt.fitted
    if not (job and fitted):
        return None
    if job.kind == CalibrationSettings.kind:
        return CalibrationSettings.from_job(job).config
    for model in list_job_models(job):
        if model.name == fitted.model:
            return CalibrationConfig(model=model, planner=model, temperature=fitted.temperature, seed=0)
    return None


def estimate_refit_usage(prompt: PromptSpec) -> UsageEstimate:
    return estimate_calibration_usage(prompt, CALL_BUDGET_RANGE[0])


def create_refit_job(
    version: Version, config: CalibrationConfig, target: AnswerSet, max_cost: float | None
) -> int:
    """Calibrate `version` to `target` with the models of `config`, reusing any stored measurements."""
    return create_calibration_job(
        version, config.model, config.temperature, planner=config.planner, target=target, max_cost=max_cost
    )


def _validate_target(target: AnswerSet, version: Version | None) -> AnswerSet:
    target = AnswerSet.from_answers(answer for answer in target.answers if answer.share)
    validate_range("number of target answers with a share", len(target.answers), 2, MAX_TARGET_ANSWERS)
    if len(longest := max(target.names, key=len)) > LONG_ANSWER_CHARACTERS:
        raise InputError(
            f"The target answer “{longest[:40]}…” is over {LONG_ANSWER_CHARACTERS} characters. "
            "List short answers, one per line."
        )
    if version and version.prompt.reply_schema:
        raise InputError("No reply can match a target if the prompt has a reply schema. Remove one of them.")
    return target


def run_calibration_job(context: JobContext, settings: CalibrationSettings) -> dict[str, Any]:
    previous = load_calibration_report(settings.refitted_job) if settings.refitted_job else None
    version = _resolve_input_version(context, settings)
    version, report = _calibrate_version(context, version, settings.config, previous)
    if settings.output:
        with open_atomic(Path(settings.output)) as file:
            file.write(format_prompt_file(version))
    if settings.survey_output and not report.open_ended:
        with open_atomic(Path(settings.survey_output)) as file:
            file.write(format_answer_lines(report.survey.answers) + "\n")
    return {"version_id": version.id}


def get_or_create_calibrated_version(
    context: JobContext, version: Version, config: CalibrationConfig
) -> Version:
    """Return `version` if it is calibrated, else its newest calibration for `config`'s model and temperature.

    A calibration to a user's target is skipped, because the target may be the gold set of a comparison.
    """
    if version.prompt.fitted:
        return version
    for child in list_versions(version.prompt_id):
        # Versions from later jobs are ignored, so that a resumed job selects the same version.
        is_visible = child.job_id == context.job.id or child.created < context.job.created
        fitted = child.prompt.fitted if is_visible and child.parent_id == version.id else None
        if fitted and (fitted.model, fitted.temperature) == (config.model.name, config.temperature):
            report = load_calibration_report(child.job_id) if child.job_id else None
            if report and not report.survey.given:
                return child
    calibrated, report = _calibrate_version(context, version, config)
    if not report.adopted:
        raise CalibrationError(
            f"{report.verdict.reason} Start a new comparison without the calibrated methods."
        )
    return calibrated


def _resolve_input_version(context: JobContext, settings: CalibrationSettings) -> Version:
    """Return the version to calibrate. For a bare request, plan it once per job."""
    if settings.plan is None:
        assert settings.version_id is not None
        return get_version(settings.version_id)
    if planned := get_artifact(context.job.id, PLAN_ARTIFACT):
        return get_version(planned["version_id"])
    version, _ = propose_version(context, settings.plan, final=False)
    save_artifact(context.job.id, PLAN_ARTIFACT, {"version_id": version.id})
    return version


def _calibrate_version(
    context: JobContext, version: Version, config: CalibrationConfig, previous: Calibration | None = None
) -> StoredCalibration:
    def save_report(report: Calibration) -> None:
        save_artifact(context.job.id, REPORT_ARTIFACT, report.model_dump(mode="json"))

    prompt, report = calibrate_prompt(context, version.prompt, config, save_report, previous=previous)
    if report.adopted:
        version = save_job_version(prompt, Origin.CALIBRATED, version, context.job)
        report = report.replace(has_later_edits=version.prompt != prompt)
    save_report(report)
    return StoredCalibration(version, report)
