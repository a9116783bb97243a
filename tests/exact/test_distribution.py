"""Exact distributions, against hand-computed values and against sampling."""

import math

import pytest

from core.answers.answer_files import parse_answer_json
from core.answers.answer_set import parse_answer_lines
from core.answers.extraction import AnswerExtractor
from core.exact.conditional import ReplyLogProbabilities, compute_conditional
from core.exact.distribution import ExactMixture
from core.exact.reply_variants import ReplyStyle, detect_styles, list_answer_forms
from core.exact.strata_selection import SelectedStrata
from core.prompt.edits import build_binary_facet, replace_facet, set_shares
from core.prompt.model import PromptSpec
from simplestrat.comparison.results import load_run_results
from simplestrat.dataset.job import create_dataset_job
from simplestrat.exact.formatting import OPEN_ENDED_NOTE, list_caveats
from simplestrat.jobs.runner import run_job
from storage.prompts import set_answers
from tests.exact.fake_models import TableModel, TableScorer
from tests.exact.helpers import MODEL, STATE_ANSWERS, compute_results, save_prompt
from tests.support.fake_models import build_states_prompt

LAKES = parse_answer_lines("Erie\nHuron")


def get_lake_reply_weights(text):
    if "southern" in text:
        return {"Erie": 0.3, "Erie.": 0.1, "Invalid": 0.2, "Tahoe": 0.4}
    if "northern" in text:
        return {"Huron": 0.8, "Erie": 0.2}
    return {"Erie": 0.9, "Invalid": 0.1}


@pytest.fixture
def compute_lake_results(install_backend):
    def compute_with_weights(get_weights=get_lake_reply_weights, answers=LAKES, pinned=False):
        install_backend(TableModel(get_weights))
        facet = build_binary_facet("south", "It is southern.", "It is northern.", 0.25).replace(pinned=pinned)
        return compute_results(save_prompt(PromptSpec(request="Name a lake.", facets=[facet])), answers)

    return compute_with_weights


def test_mixture_and_measures_match_hand_computed_values(compute_lake_results):
    result = compute_lake_results().stratified[1].per_attempt
    assert result.answers == pytest.approx({"Huron": 0.6, "Erie": 0.25})
    assert (result.declined, result.wrong, result.unexplored) == pytest.approx((0.05, 0.1, 0))
    assert result.invalid == pytest.approx(0.15)
    assert result.kl == pytest.approx(0.5 * math.log(0.5 / 0.6) + 0.5 * math.log(0.5 / 0.25))
    assert result.valid_only_kl == pytest.approx(sum(p * math.log(2 * p) for p in (0.6 / 0.85, 0.25 / 0.85)))


def test_baseline_counts_invalid_as_wrong_and_has_no_kl_with_a_zero_mass_answer(compute_lake_results):
    result = compute_lake_results().baseline[1].per_attempt
    assert (result.declined, result.wrong_answers) == (0, {"Invalid": pytest.approx(0.1)})
    assert (result.kl, result.zero_mass_count) == (None, 1)


def test_kl_uses_the_target_shares(compute_lake_results):
    results = compute_lake_results(answers=parse_answer_json({"Erie": 1, "Huron": 0}))
    assert results.baseline[1].per_attempt.kl == pytest.approx(-math.log(0.9))


@pytest.mark.parametrize(("pinned", "expected"), [(False, 0.6 / 0.95), (True, 0.6)])
def test_redraws_renormalize_within_pinned_options(compute_lake_results, pinned, expected):
    result = compute_lake_results(pinned=pinned).stratified[1].after_redraws
    assert result.answers["Huron"] == pytest.approx(expected)
    assert (result.declined, result.valid + result.invalid) == pytest.approx((0, 1))


def test_pinned_option_that_always_declines_contributes_no_rows(compute_lake_results):
    results = compute_lake_results(
        lambda text: {"Invalid" if "southern" in text else "Huron": 1}, pinned=True
    )
    assert results.stratified[1].after_redraws.answers["Huron"] == 1


def test_after_redraws_is_all_declined_if_every_stratum_declines(compute_lake_results):
    assert compute_lake_results(lambda _: {"Invalid": 1}).stratified[1].after_redraws.declined == 1


@pytest.mark.parametrize("pinned", [False, True])
def test_sampled_rows_match_the_distribution_after_redraws(table_model, pinned):
    prompt = set_shares(build_states_prompt(), "east", {"True": 0.7, "False": 0.3})
    version = save_prompt(replace_facet(prompt, prompt.get_facet("east").replace(pinned=pinned)))
    set_answers(version.prompt_id, STATE_ANSWERS)
    mixture, row_count = compute_results(version).stratified[1], 6000
    run_job(job_id := create_dataset_job(version, MODEL, row_count, method="independent", seed=0), {})
    [sampled] = load_run_results(job_id, version)

    def compute_chi_square(distribution):
        expected = distribution.answers | distribution.wrong_answers
        return sum(row_count * (sampled.shares[answer] - p) ** 2 / p for answer, p in expected.items())

    assert compute_chi_square(mixture.after_redraws) < 27.9  # 9 degrees of freedom, p = 0.001
    assert compute_chi_square(mixture.per_attempt) > 200


def test_reply_that_matches_several_aliases_is_counted_once(install_backend):
    install_backend(
        TableModel(lambda _: {"Niger": 0.1, "Niger.": 0.1, "niger": 0.1, "Nigeria": 0.5, "NG": 0.2})
    )
    answers = parse_answer_lines("Niger | niger | Niger. | NG\nNigeria | NG")
    result = compute_results(save_prompt(), answers).baseline[1].per_attempt
    assert result.answers == pytest.approx({"Niger": 0.3, "Nigeria": 0.5})
    assert result.wrong_answers == pytest.approx({"NG": 0.2})


def test_rare_answers_are_scored_in_the_styles_of_enumerated_replies(install_backend):
    weights = {"The answer is Utah.": 0.6, "The answer is Ohio.": 0.39, "The answer is Maine.": 0.01}
    install_backend(TableModel(lambda _: weights))
    result = compute_results(save_prompt(), budget=2).baseline[1].per_attempt
    assert (result.answers["Maine"], result.unexplored) == pytest.approx((0.01, 0))


def test_detect_styles_accepts_the_suffix_of_a_dominant_reply():
    extractor = AnswerExtractor("Name a US state.", STATE_ANSWERS)
    assert detect_styles({"Utah is a state.": 0.0}, extractor) == [ReplyStyle(suffix=" is a state.")]


def test_detect_styles_omits_answer_specific_suffixes_and_rare_styles():
    replies = {"Utah (the Beehive State)": -2.0, "**Ohio**": -2.0, "maine": -3.0, "'Kansas'": -9.0}
    extractor = AnswerExtractor("Name a US state.", STATE_ANSWERS)
    assert detect_styles(replies, extractor) == [ReplyStyle("**", "**"), ReplyStyle(lowercase=True)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("new york", "New York"),
        ("DISTRICT OF COLUMBIA", "District of Columbia"),
        ("The Gambia", "Gambia"),
        ("Côte d’Ivoire", "Côte d'Ivoire"),
        ("Sa\u0303o Paulo", "São Paulo"),
        ("São Paulo", "Sao Paulo"),
    ],
)
def test_answer_forms_include_the_conventional_spelling(name, expected):
    assert expected in list_answer_forms(parse_answer_lines(name))


def test_model_without_enumeration_is_scored_in_common_styles(install_backend):
    version = save_prompt()
    install_backend(TableModel())
    expected = compute_results(version).stratified[1].per_attempt
    install_backend(TableScorer(revision="2"))
    result = compute_results(version).stratified[1].per_attempt
    assert result.answers == pytest.approx(expected.answers)
    assert (result.declined, result.unexplored) == pytest.approx((expected.declined, expected.wrong))


def test_kl_is_finite_if_a_probability_underflows():
    replies = ReplyLogProbabilities({"Erie": 0.0, "Huron": -2000.0})
    conditional = compute_conditional(replies, None, AnswerExtractor("", LAKES), "")
    result = ExactMixture(SelectedStrata({(): 1.0}, {(): ()}), {(): conditional}, LAKES).per_attempt
    assert (result.answers["Huron"], result.zero_mass_count) == (0, 0)
    assert result.kl == pytest.approx(1000 - math.log(2))


def test_enumeration_merges_spellings_and_sums_to_one(table_model):
    version = save_prompt()
    scored = compute_results(version).stratified[1].per_attempt
    mixture = compute_results(version, None).stratified[1]
    assert mixture.per_attempt.answers == pytest.approx(scored.answers | scored.wrong_answers)
    assert mixture.per_attempt.valid + mixture.per_attempt.invalid == pytest.approx(1)
    assert (mixture.per_attempt.kl, list_caveats(mixture)) == (None, [])
    assert "bfloat16's rounding error" in list_caveats(mixture, "bfloat16")[0]


def test_small_token_budget_gives_lower_bounds(table_model):
    version = save_prompt()
    partial = compute_results(version, None, budget=4).baseline[1]
    assert "lower bounds" in list_caveats(partial)[0]
    complete = compute_results(version, None, budget=100).baseline[1].per_attempt
    assert not complete.is_lower_bound
    assert all(p <= complete.answers[answer] for answer, p in partial.per_attempt.answers.items())


def test_long_replies_get_the_open_ended_caveat(install_backend):
    weights = {f"Once upon a time there were {count} bears who lived in a wood.": 1 for count in range(20)}
    install_backend(TableModel(lambda _: weights))
    assert list_caveats(compute_results(save_prompt(), None).baseline[1]) == [OPEN_ENDED_NOTE]


@pytest.mark.parametrize(("decline_reply", "declined"), [("Invalid", 0.25), (None, 0)])
def test_refusals_and_declines_are_classified_as_in_sampling(decline_reply, declined):
    p = {"Erie": 0.5, "Invalid": 0.25, "I'm sorry, but I can't help with that.": 0.25}
    replies = ReplyLogProbabilities({reply: math.log(value) for reply, value in p.items()})
    conditional = compute_conditional(replies, decline_reply, AnswerExtractor("", LAKES), "Name a lake.")
    assert (conditional.declined, conditional.empty) == pytest.approx((declined, 0.25))
