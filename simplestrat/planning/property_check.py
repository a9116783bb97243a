"""Test a proposal's properties within any job: a planning job or a benchmark."""

from core.backends.base import Backend
from core.calibration.call_budget import CallBudget
from core.calibration.estimators import MonteCarloEstimator
from core.calibration.planner_client import PlannerClient
from core.calibration.property_check import PropertyChecker
from core.calibration.strata_pool import StrataPool
from core.planning.pipeline import CHECK_STAGE, SHORT_ANSWER_TOKENS
from core.progress import Monitor
from core.prompt.model import PromptSpec
from core.sampling.attempts import SamplingConfig
from simplestrat.exact.estimator import open_exact_estimator
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.journal import JournalledBackend

SAMPLES_PER_STRATUM = 5
MAX_CHECK_CALLS = 400  # far above what the check needs, so that it never leaves an answer unchecked


class _SingleStageMonitor(Monitor):
    """Reports all of the check's steps as one planning stage."""

    def __init__(self, context: JobContext) -> None:
        self._context = context

    def set_stage(self, name: str, done: int = 0, total: int = 0) -> None:
        self._context.set_stage(CHECK_STAGE, done, total)

    def set_completed(self, done: int) -> None:
        self._context.set_completed(done)


def check_properties(
    context: JobContext, backend: JournalledBackend, wrapped: Backend, prompt: PromptSpec, seed: int
) -> tuple[PromptSpec, int]:
    """Return the checked prompt and the call count. `wrapped` is `backend`, or a wrapper of it.

    Long replies cannot be listed, so their properties are not tested.
    """
    if prompt.max_tokens > SHORT_ANSWER_TOKENS:
        return prompt, 0
    monitor, pool = _SingleStageMonitor(context), StrataPool(prompt)
    budget, temperature = (
        CallBudget(MAX_CHECK_CALLS, monitor),
        1.0 if backend.info.takes_temperature else None,
    )
    config = SamplingConfig("test", prompt, temperature, seed, MAX_CHECK_CALLS)
    estimator = open_exact_estimator(context, backend, pool, budget, temperature) or MonteCarloEstimator(
        pool, budget, wrapped, config, calls_per_stratum=SAMPLES_PER_STRATUM
    )
    planner = PlannerClient(wrapped, backend.enumerator, budget, seed, monitor)
    return PropertyChecker(prompt, planner, estimator).check_prompt(), budget.used_calls
