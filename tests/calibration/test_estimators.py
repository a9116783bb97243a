import pytest

from core.answers.answer_set import parse_answer_lines
from core.calibration.call_budget import CallBudget
from core.calibration.estimators import ExactEstimator
from core.calibration.strata_pool import StrataPool
from core.exact.conditional import ReplyLogProbabilities
from core.exact.reply_probabilities import ENUMERATION_BATCH_SIZE, compute_missing_probabilities
from core.progress import Monitor
from core.prompt.model import PromptSpec
from tests.calibration.fake_models import ANIMALS, LocalAnimalModel, get_reply_distribution

RARE_ANIMALS = ANIMALS[12:23]  # below the enumeration threshold under a condition that matches every animal


def measure_clue_strata(stratum_count):
    """Return a model, an estimator that has enumerated the strata, and one rare answer per stratum."""
    model, pool, table = LocalAnimalModel(), StrataPool(PromptSpec(request="Name an animal.")), {}

    def load_probabilities(token_budget, extractors, stage):
        entries = {m: table.setdefault(m, {1.0: ReplyLogProbabilities()}) for m in extractors}
        list(compute_missing_probabilities(model, entries, extractors, token_budget))
        return entries

    estimator = ExactEstimator(pool, CallBudget(500, Monitor()), load_probabilities, 1.0)
    estimator.set_answers(parse_answer_lines("\n".join(ANIMALS)))
    names = {
        pool.add_clue_option(f"It has tag {index}."): RARE_ANIMALS[index % len(RARE_ANIMALS)]
        for index in range(stratum_count)
    }
    estimator.measure_strata(list(names), "Measuring")
    return model, estimator, names


def test_score_answers_sends_all_strata_in_one_call_with_unchanged_results():
    stratum_count = 2 * ENUMERATION_BATCH_SIZE + 1
    model, estimator, names = measure_clue_strata(stratum_count)
    enumerated = estimator.compute_matrix(list(names))
    estimator.score_answers({stratum: parse_answer_lines(name) for stratum, name in names.items()})
    matrix = estimator.compute_matrix(list(names))

    [call] = model.score_calls
    assert [set(replies) for replies in call.values()] == [
        {n, f"{n}.", "Invalid", "Invalid."} for n in names.values()
    ]
    for row, name in zip(matrix - enumerated, names.values(), strict=True):
        assert row == pytest.approx([get_reply_distribution("")[n] if n == name else 0 for n in ANIMALS])

    serial_model, serial_estimator, _ = measure_clue_strata(stratum_count)
    for stratum, name in names.items():
        serial_estimator.score_answers({stratum: parse_answer_lines(name)})
    assert len(serial_model.score_calls) == stratum_count
    assert (serial_estimator.compute_matrix(list(names)) == matrix).all()
