"""Calibrate a prompt within any job: a calibration, a comparison or a benchmark."""

from collections.abc import Callable, Sequence

from core.backends.base import Backend
from core.calibration.call_budget import CallBudget
from core.calibration.closed_set import ClosedSetCalibrator
from core.calibration.estimators import MonteCarloEstimator
from core.calibration.given_target import SampledTargetCalibrator, TargetCalibrator
from core.calibration.open_ended import calibrate_open_ended, has_long_replies
from core.calibration.planner_client import PlannerClient
from core.calibration.refit import RefitCalibrator
from core.calibration.report import Calibration
from core.calibration.sensitive_facets import SENSITIVE_SHARE_CALLS, measure_sensitive_shares
from core.calibration.strata_pool import AUTOMATIC_MARKERS, StrataPool, remove_calibration
from core.judge.classifier import Judge
from core.prompt.model import CalibrationMetadata, PromptSpec
from core.sampling.attempts import SamplingConfig
from simplestrat.calibration.settings import SCALED_BUDGET_RANGE, CalibrationConfig
from simplestrat.exact.estimator import open_exact_estimator
from simplestrat.jobs.context import JobContext

NO_SENSITIVE_SHARES_NOTE = "The budget left no calls to compare sensitive shares before and after."


def calibrate_prompt(
    context: JobContext,
    prompt: PromptSpec,
    config: CalibrationConfig,
    on_report: Callable[[Calibration], None] = lambda report: None,
    wrap_backend: Callable[[Backend], Backend] = lambda backend: backend,
    extra_temperatures: Sequence[float] = (),
    previous: Calibration | None = None,
) -> tuple[PromptSpec, Calibration]:
    """Return `prompt` itself if the report is not `adopted`.

    Exact probabilities are also stored for `extra_temperatures`, from the same forward passes. With
    `previous`, the report that produced `prompt`, its measurements are refitted to the target.
    """
    context.set_stage("Opening the model")
    backend = context.open_backend(config.model.with_batch(False))
    planner_backend = context.open_backend(config.planner.with_batch(False))
    scaled_range = SCALED_BUDGET_RANGE if config.scales_budget else None
    sampler, budget = wrap_backend(backend), CallBudget(config.budget, context, scaled_range=scaled_range)
    enumerator, temperature = planner_backend.enumerator if config.exact else None, config.temperature
    planner = PlannerClient(wrap_backend(planner_backend), enumerator, budget, config.seed, context)
    judge = Judge(planner.backend, enumerator, lenient=True)
    metadata = CalibrationMetadata(model=config.model.name, temperature=temperature)
    if not config.target and has_long_replies(remove_calibration(prompt), sampler, temperature, planner):
        calibrated, report = calibrate_open_ended(prompt, sampler, temperature, planner, judge)
        return _finish_calibration(prompt, calibrated, report, metadata)

    pool = StrataPool(prompt)
    exact_estimator = None
    if config.exact:
        exact_estimator = open_exact_estimator(
            context, backend, pool, budget, temperature, extra_temperatures
        )
    pilot_config = SamplingConfig("pilot", pool.prompt, temperature, config.seed, config.budget)
    estimator = exact_estimator or MonteCarloEstimator(
        pool, budget, sampler, pilot_config, is_precise=bool(config.target and not previous)
    )

    def report_progress(report: Calibration) -> None:
        fitted = metadata.replace(candidates=report.survey.answers.names)
        on_report(report.replace(interim=report.interim and report.interim.replace(fitted=fitted)))

    calibrator: ClosedSetCalibrator
    arguments = pool, planner, estimator, config.target, report_progress
    if previous:
        calibrator = RefitCalibrator(*arguments, previous)
    elif config.target:
        calibrator = (TargetCalibrator if exact_estimator else SampledTargetCalibrator)(*arguments)
    else:
        calibrator = ClosedSetCalibrator(*arguments)
    calibrated, report = calibrator.fit_prompt(prompt)
    if report.survey.is_partial and report.calls + SENSITIVE_SHARE_CALLS <= budget.max_calls:
        budget.withheld_calls = SENSITIVE_SHARE_CALLS
        shares = measure_sensitive_shares(remove_calibration(prompt), report, planner, judge)
        report = report.replace(sensitive=shares, calls=budget.used_calls)
    elif report.survey.is_partial:
        report = report.replace(notes=(*report.notes, NO_SENSITIVE_SHARES_NOTE))
    return _finish_calibration(prompt, calibrated, report, metadata)


def _finish_calibration(
    prompt: PromptSpec, calibrated: PromptSpec, report: Calibration, metadata: CalibrationMetadata
) -> tuple[PromptSpec, Calibration]:
    if not report.adopted:
        return prompt, report
    active_ids = {facet.id for facet in calibrated.get_active_facets()}
    own_facets = [facet for facet in prompt.get_active_facets() if facet.reasoning not in AUTOMATIC_MARKERS]
    report = report.replace(dropped=[facet.name for facet in own_facets if facet.id not in active_ids])
    return calibrated.replace(fitted=metadata.replace(candidates=report.survey.answers.names)), report
