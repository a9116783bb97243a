"""Measure strata from a local model's probabilities, within any job."""

from collections.abc import Sequence
from functools import partial

from core.calibration.call_budget import CallBudget
from core.calibration.estimators import ExactEstimator
from core.calibration.strata_pool import StrataPool
from simplestrat.exact.loader import load_probabilities
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.journal import JournalledBackend


def open_exact_estimator(
    context: JobContext,
    backend: JournalledBackend,
    pool: StrataPool,
    budget: CallBudget,
    temperature: float | None,
    extra_temperatures: Sequence[float] = (),
) -> ExactEstimator | None:
    """Return None if `backend` cannot enumerate. The same passes also store `extra_temperatures`."""
    if not backend.enumerator or temperature is None:
        return None
    loader = partial(load_probabilities, context, backend, sorted({temperature, *extra_temperatures}))
    return ExactEstimator(pool, budget, loader, temperature)
