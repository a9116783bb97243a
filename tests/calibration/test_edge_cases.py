"""Calibration with unusual answers, large inputs and failing models."""

import pytest

from core.answers.answer_set import parse_answer_lines
from core.backends.base import ReplyStatus
from core.backends.model_spec import Model
from core.errors import CalibrationError
from core.prompt.edits import build_binary_facet
from core.prompt.model import PromptSpec
from simplestrat.calibration.formatting import format_calibration_report
from simplestrat.calibration.service import NO_SENSITIVE_SHARES_NOTE
from tests.calibration.fake_models import build_animal_prompt, build_biased_script, generate_animal_reply
from tests.calibration.helpers import compute_true_kl, run_calibration
from tests.support.fake_models import ScriptedBackend

REFUSAL = ("", ReplyStatus.REFUSED)
THIRTY_FACETS = [
    build_binary_facet(f"f{i}", f"It has mark {i}.", f"It lacks mark {i}.", 0.5) for i in range(30)
]
ANSWER_SETS = {
    "two": ["Heads", "Tails"],
    "digits": list("7301245689"),
    "to 100": [str(number) for number in range(1, 101)],
    "letters": list("ABCDEFGHIJ"),
    "Chinese": ["北京", "上海", "南京", "南宁", "广州", "西安", "西宁", "马"],
    "Russian": ["Москва", "Минск", "Омск", "Томск", "Йошкар-Ола", "Иркутск"],
}


@pytest.mark.parametrize("names", ANSWER_SETS.values(), ids=ANSWER_SETS)
def test_calibration_finds_all_answers_and_halves_kl(model, names):
    model.script = build_biased_script(names)
    prompt = PromptSpec(request="Name one.", system="Be brief.", max_tokens=40)
    version, report = run_calibration(prompt, budget=1000)
    assert set(version.prompt.fitted.candidates) == set(names)
    assert report.rounds[-1].kl < report.rounds[0].kl / 2
    assert len(model.requests) <= report.calls <= 1000
    assert {r.messages[0].content for r in model.requests if r.id.startswith("pilot")} == {"Be brief."}


def test_large_target_extends_the_letter_facet_beyond_the_initial_letters(model):
    names = [chr(0x4E00 + offset) + "州" for offset in range(300)]
    model.script, target = build_biased_script(names), parse_answer_lines("\n".join(names))
    version, _ = run_calibration(PromptSpec(request="Name one.", max_tokens=40), target=target, budget=3000)
    assert len(version.prompt.get_facet("First letter").options) > 40


def test_calibration_of_thirty_facets_respects_budget(each_model):
    version, report = run_calibration(build_animal_prompt().replace(facets=THIRTY_FACETS), temperature=0)
    assert len(each_model.requests) <= report.calls <= 500
    assert compute_true_kl(version.prompt) < 1


@pytest.mark.parametrize("reply", ["I cannot think of any.", REFUSAL])
def test_report_says_if_the_planner_wrote_no_decoys(hosted_model, reply):
    hosted_model.script = lambda r: reply if r.id.startswith("decoys") else generate_animal_reply(r)
    version, report = run_calibration()
    assert "The planner wrote no decoys." in " ".join(format_calibration_report(report))
    assert compute_true_kl(version.prompt) < 0.5
    assert len(hosted_model.requests) <= report.calls <= 1000


def test_refused_validation_batch_stays_unchecked_and_is_not_repeated(hosted_model):
    def generate_reply(request):
        is_refused = request.id.startswith("check") and "- Lion" not in request.messages[0].content
        return REFUSAL if is_refused else generate_animal_reply(request)

    hosted_model.script = generate_reply
    _, report = run_calibration()
    assert report.survey.unchecked
    assert len({request.id for request in hosted_model.requests}) == len(hosted_model.requests) <= 500


@pytest.mark.parametrize("max_tokens", [40, 512])
def test_calibration_fails_early_if_every_sample_is_refused(monkeypatch, max_tokens):
    sampler = ScriptedBackend(lambda _: REFUSAL)
    backends = {"hf/scripted": sampler, "hf/planner": ScriptedBackend(generate_animal_reply)}
    monkeypatch.setattr("simplestrat.jobs.context.create_backend", lambda spec, *_: backends[spec.name])
    with pytest.raises(CalibrationError, match="was refused"):
        run_calibration(
            build_animal_prompt().replace(max_tokens=max_tokens), planner=Model(name="hf/planner")
        )
    assert len(sampler.requests) < 20


def test_failed_samples_do_not_make_a_request_open_ended(hosted_model):
    def generate_reply(request):
        is_failure = request.id.startswith(("pilot", "length")) and request.seed % 3
        return ("", ReplyStatus.FAILED) if is_failure else generate_animal_reply(request)

    hosted_model.script = generate_reply
    _, report = run_calibration(build_animal_prompt().replace(max_tokens=512))
    assert not report.open_ended
    assert report.rounds[-1].valid < 0.6


@pytest.mark.parametrize(("budget", "is_measured"), [(150, False), (300, True)])
def test_sensitive_shares_are_measured_only_if_the_budget_allows(model, monkeypatch, budget, is_measured):
    script = build_biased_script([f"{a}{b}ia" for a in "BCDFGHKLMN" for b in "aeioulrnst"])
    model.script = lambda r: '{"q1": "1"}' if "a person" in r.messages[-1].content else script(r)
    monkeypatch.setattr("core.calibration.report.PARTIAL_SURVEY_THRESHOLD", 0)
    _, report = run_calibration(
        PromptSpec(request="Name one.", facets=THIRTY_FACETS, max_tokens=40), budget=budget
    )
    assert [list(shares.after) for shares in report.sensitive] == ([["Women", "Men"]] if is_measured else [])
    assert (NO_SENSITIVE_SHARES_NOTE in report.notes) is not is_measured
    assert len(model.requests) <= budget


def test_full_clue_facet_is_reported_as_the_stop_reason(local_model, monkeypatch):
    monkeypatch.setattr("core.calibration.closed_set.MAX_OPTIONS", 3)
    monkeypatch.setattr("core.calibration.strata_pool.MAX_OPTIONS", 3)
    version, report = run_calibration()
    assert len(version.prompt.get_facet("First letter").options) <= 3
    assert report.notes == ("It stopped at 3 clues, the most that a facet holds.",)
