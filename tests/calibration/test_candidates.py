"""The choice of the candidate checks, the editable table, refitting, and the even draw."""

import json
import re
from collections import Counter

import pytest

from core.answers.answer_set import parse_answer_lines
from core.calibration.call_budget import CallBudget
from core.calibration.candidate_table import build_edited_answers, list_candidate_rows
from core.calibration.planner_client import PlannerClient
from core.calibration.survey import Surveyor
from core.errors import InputError
from core.progress import Monitor
from core.sampling.baselines import draw_candidates
from simplestrat.calibration.job import create_calibration_job
from simplestrat.calibration.results import load_calibration_report
from simplestrat.cli import main
from simplestrat.jobs.runner import run_job
from tests.calibration.fake_models import ANIMALS, BIRDS, build_animal_prompt, build_biased_script
from tests.calibration.helpers import (
    MODEL,
    compute_true_distribution,
    compute_true_kl,
    run_calibration,
    save_animal_version,
)
from tests.support.fake_models import ScriptedBackend

PERIOD_4 = ["Iron", "Zinc", "Copper", "Nickel", "Cobalt", "Calcium"]
OTHER_ELEMENTS = ["Xenon", "Silver", "Gold", "Neon", "Helium"]


def survey_elements(yes_no_passes, open_passes, question="Which period is X in? Period 4", run_on=()):
    """Both lists have Xenon and Silver, which are wrong. The second goes on with `run_on`."""

    def generate_reply(request):
        kind, text = request.id.partition("/")[0], request.messages[-1].content
        if kind == "ask":
            assert "4" not in text
            return "The fourth period." if any(name in text for name in open_passes) else "Period 14."
        return {
            "list": "; ".join([*PERIOD_4, "Xenon", "Silver", *(run_on if "alphabetical" in text else ())]),
            "decoys": "Elements outside period 4: Gold; Neon; Helium; Iron",
            "question": question,
        }[kind]

    def choose(prompts, choices):
        for index, (message,) in enumerate(prompts):
            is_yes = re.search(r'Is "(.+)" a correct', message.content)[1] in yes_no_passes
            yield index, [0.99, 0.01] if is_yes else [0.01, 0.99]

    model = ScriptedBackend(generate_reply)
    model.choose = choose
    planner = PlannerClient(model, model, CallBudget(500, Monitor()), 0, Monitor())
    surveyor = Surveyor(planner, "Name an element of period 4.")
    surveyor.list_answers([])
    return surveyor.update_survey(), {request.id.partition("/")[0] for request in model.requests}


@pytest.mark.parametrize(
    ("yes_no_passes", "open_passes", "expected_checks"),
    [
        (PERIOD_4, [], "by a yes/no question, which passed 0 of 3 decoys."),
        (PERIOD_4 + OTHER_ELEMENTS, PERIOD_4, "by “Which period is X in?”, which passed 0 of 3 decoys."),
        ([*PERIOD_4, "Gold", "Neon", "Xenon"], [*PERIOD_4, "Helium", "Silver"], "question and “Which period"),
    ],
)
def test_decoys_select_the_checks_that_reject_wrong_answers(yes_no_passes, open_passes, expected_checks):
    survey, call_kinds = survey_elements(yes_no_passes, open_passes)
    assert survey.answers.names == sorted(PERIOD_4)
    assert expected_checks in survey.checks
    assert ("ask" in call_kinds) == bool(open_passes)


def test_open_question_is_used_if_a_list_runs_on_and_the_decoys_are_too_easy():
    run_on = ["Barium", "Iodine", "Radium", "Tungsten"]
    survey, _ = survey_elements([*PERIOD_4, *run_on], PERIOD_4, run_on=run_on)
    assert survey.answers.names == sorted(PERIOD_4)


@pytest.mark.parametrize("question", ["Is X in period 4? Period 4", "Which is in period 4? Iron", "Invalid"])
def test_leading_or_malformed_open_question_is_not_asked(question):
    survey, call_kinds = survey_elements(PERIOD_4 + OTHER_ELEMENTS, PERIOD_4, question)
    assert "ask" not in call_kinds
    assert survey.checks.endswith("passed 3 of 3 decoys (Gold, Neon, Helium).")


def test_table_lists_doubtful_candidates_first_and_rejected_ones_unticked(local_model):
    rows = list_candidate_rows(run_calibration()[1])
    assert (rows[0]["Answer"], rows[0]["Doubt"]) == ("Sloth", "In none of the model's lists")
    assert "Dragon" in [row["Answer"] for row in rows if not row["Keep"]]
    assert sorted(build_edited_answers(rows).names) == sorted(ANIMALS)


def test_edited_rows_strike_out_add_and_merge():
    rows = [
        {"Keep": True, "Answer": "Czechia", "Also written": "CZ"},
        {"Keep": False, "Answer": "Czech Republic", "Same as": "Czechia"},
        {"Keep": False, "Answer": "Wales"},
        {"Keep": None, "Answer": " Malta "},
        {"Keep": True, "Answer": None},
    ]
    assert build_edited_answers(rows) == parse_answer_lines("Czechia | CZ | Czech Republic\nMalta")
    with pytest.raises(InputError, match="“Cymru” is set to be the same as “Wales”, which is struck out"):
        build_edited_answers([*rows, {"Answer": "Cymru", "Same as": "Wales"}])


def test_refit_after_striking_out_makes_no_model_call(local_model, monkeypatch):
    version, _ = run_calibration()
    kept = [name for name in ANIMALS if name not in ("Stork", "Crane")]
    for method in ("generate", "explore", "score_reply_sets", "choose"):
        monkeypatch.setattr(local_model, method, None)
    refitted, report = run_calibration(version=version, target=parse_answer_lines("\n".join(kept)))
    assert (refitted.prompt.fitted.candidates, report.calls) == (tuple(kept), 0)
    assert compute_true_kl(refitted.prompt, dict.fromkeys(kept, 1 / len(kept))) < 0.1
    assert compute_true_distribution(refitted.prompt)["Stork"] < 0.002


def test_refit_writes_clues_only_for_added_answers(each_model):
    names = [name for name in ANIMALS if name != "Crane"]
    version, _ = run_calibration(target=parse_answer_lines("\n".join(names)))
    each_model.requests.clear()
    refitted, _ = run_calibration(version=version, target=parse_answer_lines("\n".join(ANIMALS)))
    clue_requests = [request for request in each_model.requests if request.id.startswith("clue")]
    assert {request.messages[-1].content.rpartition(" ")[2] for request in clue_requests} == {"Crane"}
    assert (
        compute_true_distribution(refitted.prompt)["Crane"]
        > 0.01
        > compute_true_distribution(version.prompt)["Crane"]
    )


def test_refit_keeps_pinned_shares(local_model):
    version, _ = run_calibration(build_animal_prompt(pinned=True))
    refitted, report = run_calibration(version=version, target=parse_answer_lines("\n".join(ANIMALS[1:])))
    p = compute_true_distribution(refitted.prompt)
    assert sum(p[name] for name in BIRDS) / sum(p.values()) == pytest.approx(0.75, abs=0.03)
    assert (report.agreement > 0.95, report.prefers_even_draw) == (True, False)
    with pytest.raises(InputError, match="would ignore the pinned shares"):
        draw_candidates(refitted.prompt, 10, 0)


def test_first_fit_is_available_before_the_clue_rounds(local_model):
    job_id, script, interim_prompts = (
        create_calibration_job(save_animal_version(), MODEL),
        local_model.script,
        [],
    )

    def generate_reply(request):
        if request.id.startswith("clue"):
            interim_prompts.append(load_calibration_report(job_id).interim)
        return script(request)

    local_model.script = generate_reply
    run_job(job_id, {})
    assert compute_true_kl(interim_prompts[0]) < compute_true_kl(build_animal_prompt()) - 0.5
    assert load_calibration_report(job_id).interim is None


def test_default_budget_follows_the_set_size(hosted_model):
    def count_calls(answer_count):
        hosted_model.script = build_biased_script(
            [f"{chr(65 + i % 20)}name{i}x" for i in range(answer_count)]
        )
        return run_calibration(build_animal_prompt().remove_strata())[1].calls

    assert count_calls(4) < 350 < 500 < count_calls(150) <= 1000


def test_command_offers_an_even_draw_and_render_writes_it(hosted_model, tmp_path, capsys):
    (path := tmp_path / "prompt.json").write_text(build_animal_prompt().to_json())
    assert main(["render", str(path), "--from-list", "-n", "48"]) == 2
    assert main(["calibrate", str(path), "--seed", "1", "-o", str(fitted := tmp_path / "fitted.json")]) == 0
    assert "an even draw from the 24 candidates" in capsys.readouterr().err
    assert main(["render", str(fitted), "--from-list", "-n", "48"]) == 0
    answers = Counter(json.loads(line)["answer"] for line in capsys.readouterr().out.splitlines())
    assert answers == dict.fromkeys(ANIMALS, 2)
