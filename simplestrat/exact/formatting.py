"""Format exact distributions as caveats, JSON, CSV and a text table."""

import json
from collections.abc import Mapping
from typing import Any, TextIO

from core.exact.distribution import AnswerDistribution, ExactMixture, rank_by_max_probability
from core.exact.strata_selection import MAX_EXACT_STRATA
from core.sampling.methods import METHODS
from simplestrat.exact.results import ExactReport
from simplestrat.output_files import write_csv
from simplestrat.terminal import format_text_table

MAX_TABLE_ANSWERS = 20
MAX_NAME_WIDTH = 40
BFLOAT16_NOTE = (
    "These values have bfloat16's rounding error. For float32, set CUDA_VISIBLE_DEVICES= and rerun."
)
OPEN_ENDED_NOTE = (
    "The replies are open-ended: too few are short and likely enough to list. Sample this request instead."
)


def list_caveats(mixture: ExactMixture, precision: str = "") -> list[str]:
    """Return one sentence for each reason that the mixture's values are not exact."""
    caveats, attempt = [], mixture.per_attempt
    if mixture.is_open_ended:
        caveats.append(OPEN_ENDED_NOTE)
    elif attempt.is_lower_bound:
        kl_note = " and KL is an upper bound" if attempt.kl is not None else ""
        caveats.append(f"{attempt.unexplored:.0%} is unexplored, so probabilities are lower bounds{kl_note}.")
    if draws := mixture.strata.effective_draws:
        caveats.append(f"An estimate: there are too many strata, so {MAX_EXACT_STRATA} were drawn.")
        if round(draws) < MAX_EXACT_STRATA:
            caveats.append(f"Reweighted, their effective sample size is {draws:.0f}.")
    if precision == "bfloat16":
        caveats.append(BFLOAT16_NOTE)
    return caveats


def format_exact_json(report: ExactReport, ensure_ascii: bool = True) -> str:
    documents = [_serialize_mixture(mixture) for mixture in report.mixtures.values()]
    document = documents[-1] | report.source._asdict() | {"temperature": report.temperature}
    if len(documents) > 1:
        document["baseline"] = documents[0]
    return json.dumps(document, indent=2, ensure_ascii=ensure_ascii)


def _serialize_mixture(mixture: ExactMixture) -> dict[str, Any]:
    return _serialize_distribution(mixture.per_attempt) | {
        "estimate": mixture.is_estimate,
        "open_ended": mixture.is_open_ended,
        "strata": sum(map(bool, mixture.strata.weights)),
        "after_redraws": _serialize_distribution(mixture.after_redraws),
    }


def _serialize_distribution(distribution: AnswerDistribution) -> dict[str, Any]:
    return {
        "answers": distribution.answers,
        "invalid": distribution.invalid,
        "kl": distribution.kl,
        "valid_only_kl": distribution.valid_only_kl,
        "answers_without_mass": distribution.zero_mass_count,
        "declined": distribution.declined,
        "wrong": distribution.wrong,
        "unexplored": distribution.unexplored,
        "wrong_answers": distribution.wrong_answers,
        "lower_bound": distribution.is_lower_bound,
    }


def write_exact_csv(curves: Mapping[str, Mapping[float, ExactMixture]], file: TextIO) -> None:
    """For each method and temperature, each of the last two columns sums to 1."""
    rows: list[tuple[Any, ...]] = []
    for method, curve in curves.items():
        for temperature, mixture in curve.items():
            kind = "valid" if mixture.answer_set else "answer"
            before, after = (_list_components(d, kind) for d in (mixture.per_attempt, mixture.after_redraws))
            rows += [(method, temperature, *key, p, after.get(key, 0.0)) for key, p in before.items()]
    write_csv(file, ["method", "temperature", "kind", "answer", "probability", "after_redraws"], rows)


def _list_components(distribution: AnswerDistribution, answer_kind: str) -> dict[tuple[str, str], float]:
    return {
        **{(answer_kind, answer): p for answer, p in distribution.answers.items()},
        **{("wrong", answer): p for answer, p in distribution.wrong_answers.items()},
        ("empty", ""): distribution.empty,
        ("declined", ""): distribution.declined,
        ("unexplored", ""): distribution.unexplored,
    }


def format_exact_table(report: ExactReport) -> str:
    """Return a table of the likeliest answers, then a table of the measures, with one column per method."""
    columns = {METHODS[method].title: mixture.per_attempt for method, mixture in report.mixtures.items()}
    if len(columns) > 1:
        columns["After redraws"] = list(report.mixtures.values())[-1].after_redraws
    distributions = columns.values()
    names = rank_by_max_probability(d.answers for d in distributions)
    groups = [(name[:MAX_NAME_WIDTH], [name]) for name in names[:MAX_TABLE_ANSWERS]]
    if remaining := names[MAX_TABLE_ANSWERS:]:
        groups.append((f"({len(remaining):,} more)", remaining))
    answer_rows = [
        [label, *(_format_number(sum(d.answers.get(name, 0.0) for name in group)) for d in distributions)]
        for label, group in groups
    ]
    measures = [(d.declined, d.wrong, d.unexplored, d.kl, d.valid_only_kl) for d in distributions]
    values = (map(_format_number, column) for column in measures)
    measure_rows = zip(("Declined", "Wrong", "Unexplored", "KL", "Valid-only KL"), *values, strict=True)
    answer_table = format_text_table(["Answer", *columns], answer_rows)
    return f"{answer_table}\n\n{format_text_table(['Measure', *columns], measure_rows)}"


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0e}" if 1e-12 < value < 5e-5 else f"{value:.4f}"
