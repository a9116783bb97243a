"""Estimate a benchmark's calls, tokens and duration without calling a model."""

import math
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from core.backends.model_spec import PROVIDERS, Model
from core.coverageqa.methods import BENCHMARK_METHODS, get_benchmark_method
from core.sampling.baselines import SHORT_ANSWERS_PER_CALL
from simplestrat.calibration.job import estimate_calibration_usage
from simplestrat.coverageqa.results import iter_finished_results
from simplestrat.coverageqa.settings import BenchmarkSettings
from simplestrat.coverageqa.setups import build_baseline_setup
from simplestrat.jobs.usage import UsageEstimate, combine_usage
from simplestrat.planning.job import estimate_planning_usage

# Assumed for a model that has no measured timings.
SECONDS_TO_FIRST_TOKEN = 0.7
SERVER_TOKENS_PER_SECOND, LOCAL_TOKENS_PER_SECOND = 50, 20
SAMPLING_BATCH_SIZE, SETUP_BATCH_SIZE = 25, 3


class BenchmarkEstimate(NamedTuple):
    usage_by_model: dict[Model, UsageEstimate]
    seconds: float
    basis: str  # the source of the timings

    def format_summary(self) -> str:
        minutes = self.seconds / 60
        duration = f"about {minutes:.0f} minutes" if minutes < 90 else f"about {minutes / 60:,.1f} hours"
        duration = "a minute or so" if minutes < 1.5 else duration
        call_count = sum(usage.call_count for usage in self.usage_by_model.values())
        return f"Estimate: {call_count:,} calls and {duration}, {self.basis}."


def estimate_benchmark(settings: BenchmarkSettings) -> BenchmarkEstimate:
    model, planner, run_count = settings.model, settings.planner, len(settings.temperatures)
    basis, timings = _find_timings(model)
    usages: dict[Model, list[UsageEstimate]] = defaultdict(list)  # per question
    seconds = 0.0  # per question
    for name in settings.methods:
        usage = _estimate_method_usage(name, settings.sample_count).scale_calls(run_count)
        usages[model].append(usage)
        batch_size = run_count * (1 if name == "history" else SAMPLING_BATCH_SIZE)
        assumed_seconds = _estimate_seconds(model, usage, batch_size)
        seconds += timings[name] * usage.call_count if name in timings else assumed_seconds
        if settings.list_exact_temperatures():
            seconds += timings.get(f"{name}/exact", 0)
    prompt = build_baseline_setup(request := settings.questions[0].text).prompt
    setups = set(filter(None, (BENCHMARK_METHODS[name].setup_name for name in settings.methods)))
    for setup in setups - {"plan"} if "tested plan" in setups else setups:  # which includes the plan
        usage = estimate_planning_usage(request) if "plan" in setup else estimate_calibration_usage(prompt)
        usages[planner].append(usage)
        is_timed = planner.name == model.name and setup in timings
        seconds += timings[setup] if is_timed else _estimate_seconds(planner, usage, SETUP_BATCH_SIZE)
    totals = {spec: combine_usage(usages[spec]).scale_calls(len(settings.questions)) for spec in usages}
    return BenchmarkEstimate(totals, seconds * len(settings.questions), basis)


def _estimate_method_usage(name: str, sample_count: int) -> UsageEstimate:
    verbalized_call_count = math.ceil(sample_count / SHORT_ANSWERS_PER_CALL)
    return {
        "temperature": UsageEstimate(sample_count, 45, 6),
        "survey": UsageEstimate(0, 0, 0),
        "list": UsageEstimate(1, 100, 400),
        "verbalized": UsageEstimate(verbalized_call_count, 150, 16 * SHORT_ANSWERS_PER_CALL),
        "history": UsageEstimate(sample_count, 220, 6),
    }.get(name, UsageEstimate(sample_count, 100, 6))


def _estimate_seconds(model: Model, usage: UsageEstimate, batch_size: int) -> float:
    if model.provider == "hf":
        return usage.call_count * usage.output_tokens / LOCAL_TOKENS_PER_SECOND
    concurrency = min(batch_size, model.concurrency or PROVIDERS[model.provider].default_concurrency)
    latency = SECONDS_TO_FIRST_TOKEN + usage.output_tokens / SERVER_TOKENS_PER_SECOND
    return math.ceil(usage.call_count / concurrency) * latency


def _find_timings(model: Model) -> tuple[str, dict[str, float]]:
    """Return the basis, and the mean seconds of each method (per call) and other step (per question)."""
    for source, result in iter_finished_results():
        if result.conditions.model == model.name:
            seconds: dict[str, list[float]] = defaultdict(list)
            for trial in (trial for question in result.questions for trial in question.trials):
                call_count = _estimate_method_usage(trial.method, result.conditions.samples).call_count
                seconds[trial.method] += [score.cost.seconds / max(call_count, 1) for score in trial.scores]
                seconds[f"{trial.method}/exact"].append(trial.exact_seconds)
                if setup := get_benchmark_method(trial.method).setup_name:
                    seconds[setup].append(trial.setup.cost.seconds)
            basis = f"going by this model's timings ({source[0].lower()}{source[1:]})"
            return basis, {step: fmean(values) for step, values in seconds.items()}
    return "at an assumed speed, as this model has not been timed yet", {}
