"""The survey's acceptance rule, when the planner's verdicts and its lists disagree."""

import json
import re

import pytest

from core.calibration.call_budget import CallBudget
from core.calibration.planner_client import PlannerClient
from core.calibration.survey import Surveyor
from core.progress import Monitor
from tests.support.fake_models import ScriptedBackend


class FixedPlanner(ScriptedBackend):
    """Returns the given lists, and the given Pr[correct] for each answer."""

    def __init__(self, lists, validity):
        super().__init__(self.generate_reply)
        self.lists, self.validity = lists, validity

    def generate_reply(self, request):
        text = request.messages[-1].content
        if request.id.startswith("name"):
            return text.rpartition("Answer: ")[2].partition(",")[0]
        return self.lists["by letter" if "the letter" in text else "coast" if "coast" in text else "all"]

    def choose(self, prompts, choices):
        for index, messages in enumerate(prompts):
            p_yes = self.validity[re.search(r'Is "(.+)" a correct', messages[-1].content)[1]]
            yield index, [p_yes, 1 - p_yes]


def run_survey(lists, replies, validity, stratum_count=1):
    model = FixedPlanner(lists, validity)
    surveyor = Surveyor(
        PlannerClient(model, model, CallBudget(500, Monitor()), 0, Monitor()), "Name a capital."
    )
    surveyor.list_answers([[f"It is on coast {index}."] for index in range(stratum_count)])
    surveyor.list_answers_by_initial(["B"])
    surveyor.record_replies(replies, is_targeted=False)
    return surveyor.update_survey()


def test_acceptance_threshold_decreases_with_list_support():
    lists = {"all": "Oslo; Bern; Milan", "coast": "Oslo; Riga; Nice", "by letter": "Bonn"}
    validity = {"Oslo": 0.1, "Bern": 0.25, "Milan": 0.1, "Riga": 0.6, "Nice": 0.4, "Bonn": 0.9}
    survey = run_survey(lists, ["Vaduz", "Turin"], validity | {"Vaduz": 0.96, "Turin": 0.9})
    assert survey.answers.names == ["Bern", "Oslo", "Riga", "Vaduz"]
    assert set(survey.rejected) == {"Milan", "Nice", "Bonn", "Turin"}


def test_confidently_wrong_answer_is_rejected_despite_many_lists():
    lists = {"all": "Oslo; Xanadu", "coast": "Oslo; Xanadu", "by letter": "None"}
    assert run_survey(lists, [], {"Oslo": 1, "Xanadu": 0.001}, stratum_count=24).rejected == ("Xanadu",)


def test_standard_name_of_an_accepted_answer_is_accepted():
    lists = {"all": "Oslo", "coast": "Oslo", "by letter": "None"}
    survey = run_survey(lists, ["Boise, Idaho", "Boise"], {"Oslo": 1, "Boise, Idaho": 0.99, "Boise": 0.3})
    assert [(a.name, *a.aliases) for a in survey.candidates] == [("Boise", "Boise, Idaho"), ("Oslo",)]
    assert survey.rejected == ()


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize(
    ("request_text", "names", "standard_names", "expected_count"),
    [
        ("Name a country south of the Sahara.", "Sudan; South Sudan", {}, 2),
        ("Name a country of equatorial Africa.", "Guinea; Equatorial Guinea", {}, 2),
        ("Name a state west of Delaware.", "Virginia; West Virginia", {}, 2),
        ("Name a country north or south of Seoul.", "North Korea; South Korea", {}, 2),
        ("Name a part of northern Europe.", "Ireland; Northern Ireland", {}, 2),
        ("Name a city or a state.", "Kansas; Kansas City", {}, 2),
        ("Nomme un pays du sud.", "Soudan; Soudan Sud", {}, 2),
        ("Name a country.", "Sudan; South Sudan", {"South Sudan": "Sudan"}, 2),
        ("Name a country.", "Guinea; Guinea-Bissau", {"Guinea": "Guinea-Bissau"}, 2),
        ("Name a Great Lake.", "Lake Superior; Superior; Lake Erie", {}, 2),
        ("Name a Great Lake.", "Lake Superior; Superior", {"Superior": "Lake Superior"}, 1),
    ],
)
def test_survey_merges_only_names_of_one_answer(
    is_local, request_text, names, standard_names, expected_count
):
    def generate_reply(request):
        kind, text = request.id.partition("/")[0], request.messages[-1].content
        answer = text.rpartition("Answer: ")[2]
        verdicts = [
            {"answer": name, "correct": True, "standard_name": standard_names.get(name, name)}
            for name in names.split("; ")
        ]
        return {
            "list": names,
            "decoys": "None.",
            "name": standard_names.get(answer, answer),
            "check": json.dumps({"answers": verdicts}),
            "same": "Yes" if "Superior" in text else "No",
        }[kind]

    def choose(prompts, choices):
        for index, (message,) in enumerate(prompts):
            is_yes = "two names" not in message.content or "Superior" in message.content
            yield index, [0.999, 0.001] if is_yes else [0.001, 0.999]

    model = ScriptedBackend(generate_reply)
    model.choose = choose
    planner = PlannerClient(model, model if is_local else None, CallBudget(500, Monitor()), 0, Monitor())
    surveyor = Surveyor(planner, request_text)
    surveyor.list_answers([])
    assert len(surveyor.update_survey().candidates) == expected_count


def test_unlisted_answer_must_match_the_listed_ones_if_the_lists_agree():
    lists = dict.fromkeys(["all", "coast"], "oslo; Bern; Riga") | {"by letter": "None"}
    validity = {"oslo": 0.999, "Bern": 0.999, "Riga": 0.999, "Vaduz": 0.9995, "Turin": 0.98}
    survey = run_survey(lists, ["Oslo", "Vaduz", "Turin"], validity)
    assert (survey.answers.names, survey.rejected) == (["Bern", "Oslo", "Riga", "Vaduz"], ("Turin",))
