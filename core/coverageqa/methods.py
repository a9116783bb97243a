"""Benchmark methods: each pairs a sampling method with the setup that builds its prompt."""

from typing import NamedTuple

from core.errors import InputError
from core.sampling.methods import BASELINE_METHOD, METHODS

PAPER_METHOD = "independent"


class BenchmarkMethod(NamedTuple):
    title: str
    sampling_method: str  # a key of METHODS
    setup_name: str | None = None  # methods with the same setup share one prompt

    @property
    def has_exact_kl(self) -> bool:
        return METHODS[self.sampling_method].samples_rows


def _derive_method(name: str) -> BenchmarkMethod:
    method = METHODS[name]
    setup_name = "calibration" if method.calibrated else "plan" if method.uses_strata else None
    return BenchmarkMethod(method.title, name, setup_name)


# Every sampling method is benchmarked. The order of the keys is the order of the table rows.
BENCHMARK_METHODS = {
    BASELINE_METHOD: _derive_method(BASELINE_METHOD),
    PAPER_METHOD: BenchmarkMethod("SimpleStrat, as in the paper", PAPER_METHOD, "plan"),
    "simplestrat": BenchmarkMethod("SimpleStrat, even allocation", "simplestrat", "tested plan"),
    "full": BenchmarkMethod("SimpleStrat, as in the paper, full-length prompts", PAPER_METHOD, "full plan"),
    "calibrated": _derive_method("calibrated"),
    "pilot": BenchmarkMethod("Calibrated, from pilot samples", "calibrated", "pilot calibration"),
}
BENCHMARK_METHODS |= {name: _derive_method(name) for name in METHODS if name not in BENCHMARK_METHODS}


def validate_benchmark_method(name: str) -> str:
    if name not in BENCHMARK_METHODS:
        raise InputError(f'There is no method "{name}". Choose from: {", ".join(BENCHMARK_METHODS)}.')
    return name


def get_benchmark_method(name: str) -> BenchmarkMethod:
    """Return a placeholder for an unknown `name`, which a result file from another version may contain."""
    return BENCHMARK_METHODS.get(name, BenchmarkMethod(name, name))


def get_method_title(name: str) -> str:
    return get_benchmark_method(name).title
