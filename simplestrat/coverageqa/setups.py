"""Build each method's prompt. A setup receives the question text, and never the gold answers."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from core.backends.base import Backend, Message
from core.backends.model_spec import Model
from core.backends.pricing import sum_costs
from core.coverageqa.metering import MeteredBackend, measure_cost
from core.coverageqa.results import CalibrationStep, MeasuredCost, MethodSetup
from core.errors import CalibrationError, UnreadableReplyError
from core.frozen_model import FrozenModel
from core.hashing import compute_content_key
from core.metrics import select_temperature_nearest_one
from core.planning.brainstorm import ReasoningLength
from core.planning.pipeline import SHORT_ANSWER_TOKENS, compute_plan_key, plan_prompt
from core.progress import Monitor
from core.prompt.model import PromptSpec
from simplestrat.calibration.service import calibrate_prompt
from simplestrat.calibration.settings import CalibrationConfig
from simplestrat.jobs.context import JobContext
from simplestrat.jobs.journal import JournalledBackend
from simplestrat.planning.property_check import check_properties
from storage.artifacts import BenchmarkArtifact, find_latest_benchmark_artifact


class SetupInputs(NamedTuple):
    context: JobContext
    request: str
    planner: Model
    sampler: Model
    seed: int
    temperatures: Sequence[float | None]
    get_setup: Callable[[str], MethodSetup]  # returns another setup of this question, by name


def save_step(context: JobContext, key: str, step: FrozenModel) -> dict[str, Any]:
    """Commit a finished step together with its calls, and return its JSON."""
    body = step.model_dump(mode="json")
    context.save_row(BenchmarkArtifact, {"job_id": context.job.id, "key": key, "body": body})
    context.flush_rows()
    return body


def warm_up_backend(backend: JournalledBackend) -> None:
    """Load a local model's weights, so that no method's timing includes the loading."""
    if backend.enumerator:
        list(backend.enumerator.choose([(Message("user", "Hello"),)], ["Hello"]))


def build_baseline_setup(request: str) -> MethodSetup:
    """Return the unstratified prompt. Every method uses its instruction and token limit."""
    return MethodSetup(prompt=PromptSpec(request=request, max_tokens=SHORT_ANSWER_TOKENS))


def build_planned_setup(inputs: SetupInputs, length: ReasoningLength | None = None) -> MethodSetup:
    """Run the paper's stages 1 and 2 with a single proposal. A cached plan reports its original cost."""
    backend = inputs.context.open_backend(inputs.planner)
    length = length or ReasoningLength.for_model(backend.info)
    key = compute_plan_key(inputs.request, backend.info, inputs.planner.cache_identity, length, inputs.seed)
    if cached := find_latest_benchmark_artifact(key):
        return MethodSetup.validate_input(cached)

    warm_up_backend(backend)
    meter, start_time = MeteredBackend(backend, key), time.monotonic()
    setup = build_baseline_setup(inputs.request).replace(planner=backend.info.name, form=length.value)
    try:
        facets = plan_prompt(meter, inputs.request, length, inputs.seed, Monitor()).facets
    except UnreadableReplyError as error:  # a resumed job would replay it, and never reach later questions
        cost = measure_cost(meter.replies, time.monotonic() - start_time)
        return setup.replace(problem=str(error), cost=cost)
    cost = measure_cost(meter.replies, time.monotonic() - start_time)
    prompt = setup.prompt.replace(facets=facets)
    problem = "" if prompt.get_active_facets() else "The planner dropped every property."
    setup = setup.replace(prompt=prompt, problem=problem, cost=cost)
    save_step(inputs.context, key, setup)
    return setup


def build_tested_setup(inputs: SetupInputs) -> MethodSetup:
    """Test the paper's plan, as a planning job does. The cost includes the plan's."""
    plan, backend = inputs.get_setup("plan"), inputs.context.open_backend(inputs.planner)
    if not plan.prompt.facets:
        return plan
    warm_up_backend(backend)
    meter = MeteredBackend(backend, f"test/{compute_content_key(inputs.request)}")
    start_time = time.monotonic()
    prompt, call_count = check_properties(inputs.context, backend, meter, plan.prompt, inputs.seed)
    cost = measure_cost(meter.replies, time.monotonic() - start_time).replace(calls=call_count)
    problem = "" if prompt.get_active_facets() else plan.problem or "Every property failed its test."
    return plan.replace(prompt=prompt, problem=problem, cost=_add_costs(plan.cost, cost))


def _add_costs(first: MeasuredCost, second: MeasuredCost) -> MeasuredCost:
    return MeasuredCost.validate_input({field: sum_costs([getattr(first, field), x]) for field, x in second})


def build_calibrated_setup(inputs: SetupInputs, exact: bool = True) -> MethodSetup:
    """Calibrate the paper's plan. The cost includes the plan's."""
    plan, temperature = inputs.get_setup("plan"), select_temperature_nearest_one(inputs.temperatures)
    config = CalibrationConfig(
        model=inputs.sampler,
        planner=inputs.planner,
        temperature=temperature,
        seed=inputs.seed,
        exact=exact,
        scales_budget=True,
    )
    meters: list[MeteredBackend] = []

    def add_meter(backend: Backend) -> Backend:
        meters.append(MeteredBackend(backend, f"calibration/{compute_content_key(inputs.request, exact)}"))
        return meters[-1]

    warm_up_backend(inputs.context.open_backend(inputs.sampler))
    start_time = time.monotonic()
    lower_temperatures = [t for t in inputs.temperatures if t is not None and t < (temperature or 0)]
    try:
        prompt, report = calibrate_prompt(
            inputs.context, plan.prompt, config, wrap_backend=add_meter, extra_temperatures=lower_temperatures
        )
    except (UnreadableReplyError, CalibrationError) as error:
        return plan.replace(problem=f"Calibration failed, so this is the paper's plan. {error}")
    replies = [reply for meter in meters for reply in meter.replies]
    cost = measure_cost(replies, time.monotonic() - start_time).replace(calls=report.calls)
    return plan.replace(
        prompt=prompt,
        problem="" if report.adopted else "The fit was worse than the paper's plan, so this is that plan.",
        cost=_add_costs(plan.cost, cost),
        steps=[step.model_dump(include=set(CalibrationStep.model_fields)) for step in report.rounds],
        single_weight=report.single_weight,
    )


SETUP_BUILDERS: dict[str | None, Callable[[SetupInputs], MethodSetup]] = {
    None: lambda inputs: build_baseline_setup(inputs.request),
    "plan": build_planned_setup,
    "tested plan": build_tested_setup,
    "full plan": partial(build_planned_setup, length=ReasoningLength.FULL),
    "calibration": build_calibrated_setup,
    "pilot calibration": partial(build_calibrated_setup, exact=False),
}
