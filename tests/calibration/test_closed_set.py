import json
import re

import pytest

from core.answers.answer_set import Answer, parse_answer_lines
from core.errors import CalibrationError, InputError, ModelError
from core.prompt.distribution import StratumDistribution
from core.prompt.edits import set_pinned, set_shares
from core.prompt.model import PromptSpec, StratumEntry
from simplestrat.calibration.formatting import describe_target
from simplestrat.calibration.job import create_calibration_job
from simplestrat.exact.job import create_exact_job
from simplestrat.jobs.runner import run_job
from storage.prompts import get_version, save_version, set_answers
from storage.tables import Origin
from tests.calibration.fake_models import (
    ANIMALS,
    BIRDS,
    build_animal_prompt,
    find_matching_animals,
    generate_animal_reply,
)
from tests.calibration.helpers import (
    MODEL,
    compute_true_kl,
    fail_at_call,
    list_stratum_texts,
    run_calibration,
    save_animal_version,
)


def test_exact_calibration_is_near_uniform_and_reports_true_kl(local_model):
    version, report = run_calibration()
    true_kl = compute_true_kl(version.prompt)
    assert true_kl < 0.1 < 2 < compute_true_kl(build_animal_prompt())
    assert true_kl - 1e-3 <= report.rounds[-1].kl < 0.12
    assert report.rounds[0].kl == pytest.approx(compute_true_kl(build_animal_prompt().remove_strata()))
    assert (version.origin, version.prompt.fitted.temperature) == (Origin.CALIBRATED, 1)
    assert all(entry.reason for entry in version.prompt.strata)
    assert 0.1 < report.single_weight < 1
    assert PromptSpec.model_validate_json(version.prompt.to_json()) == version.prompt
    scored_count = sum(len(replies) for call in local_model.score_calls for replies in call.values())
    assert scored_count < 10 * len(ANIMALS)  # far fewer than candidates × strata


def test_survey_merges_aliases_rejects_wrong_answers_and_adds_unlisted_answers(local_model):
    _, report = run_calibration()
    assert report.survey.answers.names == sorted(ANIMALS)
    assert Answer(name="Cougar", aliases=("Puma",)) in report.survey.candidates
    assert "Dragon" in report.survey.rejected
    assert not report.survey.is_partial


def test_calibrated_strata_mention_no_answer(local_model):
    version, _ = run_calibration()
    text = " ".join(list_stratum_texts(version.prompt))
    assert f"cage {ANIMALS.index('Stork')}" in text  # the first clue revealed the answer; this is the retry
    assert not re.search("|".join(ANIMALS), text, re.IGNORECASE)


def test_calibration_ignores_the_saved_answer_set(local_model):
    version = save_animal_version()
    set_answers(version.prompt_id, parse_answer_lines("Lion\nQuokka"))
    assert run_calibration(version=version)[0].prompt == run_calibration()[0].prompt


def test_calibration_ignores_probabilities_stored_for_a_gold_set(local_model):
    version = save_animal_version()
    expected_version, expected_report = run_calibration(version=version)
    for scored_version in (version, expected_version):
        run_job(create_exact_job(scored_version, MODEL, parse_answer_lines("\n".join(ANIMALS)), [1.0]), {})
    calibrated, report = run_calibration(version=version)
    assert (calibrated.prompt, report.rounds) == (expected_version.prompt, expected_report.rounds)


@pytest.mark.parametrize(("budget", "max_kl"), [(150, 1.6), (500, 0.4)])
def test_pilot_calibration_respects_budget_and_evaluates_on_new_samples(hosted_model, budget, max_kl):
    version, report = run_calibration(budget=budget)
    assert len(hosted_model.requests) == len({request.id for request in hosted_model.requests})
    assert len(hosted_model.requests) <= report.calls <= budget
    assert report.samples == max(20, budget // 12)
    counts = [share * report.samples for fit in report.rounds for share in fit.answers.values()]
    assert counts == pytest.approx([round(count) for count in counts])  # integers, so not smoothed
    assert compute_true_kl(version.prompt) < max_kl


def test_recalibrating_an_edited_version_replaces_its_clue_facet(local_model):
    first, _ = run_calibration()
    equal_shares = {option.id: 1.0 for option in first.prompt.get_facet("Clue").options}
    edited = set_shares(set_pinned(first.prompt, "First letter", False), "Clue", equal_shares)
    second, report = run_calibration(version=save_version(edited, Origin.EDITED, first))
    assert [facet.name for facet in second.prompt.facets].count("Clue") == 1
    assert report.rounds[-1].kl < 0.12


def test_set_shares_restores_an_option_that_has_no_stratum():
    entries = [StratumEntry(weight=1, fix={"Kind": "Bird"}), StratumEntry(weight=1)]
    edited = set_shares(build_animal_prompt().replace(strata=entries), "Kind", {"Bird": 0.4, "Mammal": 0.6})
    assert list(StratumDistribution(edited).enumerate_strata().values()) == pytest.approx([0.2, 0.5, 0.3])


def test_interrupted_calibration_resumes_to_the_same_prompt(hosted_model):
    expected, _ = run_calibration()
    call_count = len(hosted_model.requests)
    fail_at_call(hosted_model, call_count + call_count // 2)
    job_id = create_calibration_job(save_animal_version(), MODEL, seed=1)
    with pytest.raises(ModelError):
        run_job(job_id, {})
    assert get_version(run_job(job_id, {})["version_id"]).prompt == expected.prompt
    assert len(hosted_model.requests) == 2 * call_count + 1


def test_partial_survey_reports_gender_shares_before_and_after(hosted_model, monkeypatch):
    def generate_reply(request):
        text = request.messages[-1].content
        if request.id.startswith("list/"):  # the lists hold birds, while the replies are mostly mammals
            return "; ".join(name for name in find_matching_animals(text) if name in [*BIRDS, "Lion"])
        if request.id.startswith("judge/"):  # birds are labelled as women, and mammals as men
            is_man = "woman" in text and not any(bird in text for bird in BIRDS)
            return json.dumps({"q1": "unclear" if "sorts" in text else "2" if is_man else "1"})
        return generate_animal_reply(request)

    hosted_model.script = generate_reply
    monkeypatch.setattr("core.calibration.report.PARTIAL_SURVEY_THRESHOLD", 0.05)
    _, report = run_calibration()
    assert "model-listed candidates, not over all valid answers" in describe_target(report)
    [gender] = report.sensitive
    assert gender.before["Women"] < 0.1 < 0.25 < gender.after["Women"]
    assert len(hosted_model.requests) <= 500


def test_calibration_fails_if_the_planner_accepts_no_answer(hosted_model):
    hosted_model.script = lambda r: (
        '{"answers": []}' if r.id.startswith("check") else generate_animal_reply(r)
    )
    with pytest.raises(CalibrationError, match=r"accepted 0\. Give your own answers"):
        run_calibration()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"budget": 10}, "call budget must be between 150 and 100,000; got 10"),
        ({}, {"target": parse_answer_lines("Lion")}, "target answers with a share must be between 2 and"),
        ({}, {"target": parse_answer_lines("Owl\n" + "Lion, " * 500)}, "short answers"),
        ({"reply_schema": {"type": "object"}}, {"target": parse_answer_lines("Owl\nLion")}, "reply schema"),
    ],
)
def test_invalid_settings_raise_before_any_call(hosted_model, changes, options, message):
    with pytest.raises(InputError, match=message):
        run_calibration(build_animal_prompt().replace(**changes), **options)
    assert hosted_model.requests == []
