"""Earlier messages and replaced wording in the prompt file."""

import json
import math
from collections import Counter

import pytest

import simplestrat
from core.answers.extraction import AnswerExtractor
from core.answers.non_answers import is_custom_decline
from core.answers.reweighting import PromptChange, classify_prompt_change
from core.errors import InputError
from core.exact.conditional import ReplyLogProbabilities, compute_conditional
from core.prompt.carry_over import carry_over_edits
from core.prompt.diff import describe_changes
from core.prompt.model import PromptSpec
from tests.support.fake_models import build_states_prompt

MESSAGES = [{"role": "user", "content": "Nenne eine Stadt."}, {"role": "assistant", "content": "Ulm"}]
WORDING = {
    "conditions": "Bedingungen:",
    "decline": "Gibt es keine Antwort, schreibe „Ungültig“.",
    "decline_reply": "Ungültig",
    "schema_heading": "Schema:",
    "examples": "Beispiele:",
}
OPTIONS = [{"text": "Es liegt im Norden.", "weight": 1}, {"text": "Es liegt im Süden.", "weight": 1}]
GERMAN_FIELDS = {
    "format": 1,
    "request": "Nenne ein Bundesland.",
    "system": "Sei knapp.",
    "instruction": "Nur der Name.",
    "messages": MESSAGES,
    "wording": WORDING,
    "facets": [{"name": "Lage", "options": OPTIONS}],
}
GERMAN_PROMPT = PromptSpec.validate_input(GERMAN_FIELDS)
NORTH = (("Lage", "Es liegt im Norden."),)


def test_messages_have_the_earlier_turns_and_no_english():
    prompt = GERMAN_PROMPT.replace(examples=["Tirol"], reply_schema={"type": "object"})
    *earlier, last = prompt.build_messages(NORTH)
    assert earlier == [("system", "Sei knapp."), ("user", "Nenne eine Stadt."), ("assistant", "Ulm")]
    assert last.content == (
        "Nenne ein Bundesland.\n\nBeispiele:\n- Tirol\n\nBedingungen:\n- Es liegt im Norden.\n"
        'Gibt es keine Antwort, schreibe „Ungültig“.\n\nSchema:\n{"type": "object"}\n\nNur der Name.'
    )


def test_tree_messages_have_no_english():
    facets = [GERMAN_PROMPT.facets[0].replace(level="Thema")]
    prompt = GERMAN_PROMPT.replace(facets=facets, wording=WORDING | {"tree": "Folge den Notizen."})
    assert prompt.build_messages(NORTH)[-1].content == (
        "Folge den Notizen. Nur der Name.\n"
        "Gibt es keine Antwort, schreibe „Ungültig“.\n\nEs liegt im Norden.\n\nNenne ein Bundesland."
    )


def test_fields_are_saved_only_if_set():
    saved = json.loads(GERMAN_PROMPT.to_json())
    assert (saved["format"], saved["messages"], saved["wording"]) == (1, MESSAGES, WORDING)
    assert not {"messages", "wording"} & build_states_prompt().model_dump().keys()


def test_fields_survive_planning_and_count_as_a_change_of_wording():
    planned = carry_over_edits(build_states_prompt(), GERMAN_PROMPT)
    assert (planned.messages, planned.wording) == (GERMAN_PROMPT.messages, GERMAN_PROMPT.wording)
    reworded = GERMAN_PROMPT.replace(wording=WORDING | {"conditions": ""})
    assert classify_prompt_change(GERMAN_PROMPT, reworded) is PromptChange.WORDING
    assert describe_changes(GERMAN_PROMPT, reworded) == ["The wording of conditions is now the default."]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": MESSAGES[:1]}, 'final user message in "request"'),
        ({"messages": MESSAGES[::-1]}, "must alternate"),
        ({"messages": [{"role": "system", "content": "Hi"}]}, 'the field "system"'),
        ({"messages": [MESSAGES[0], {"role": "assistant", "content": " "}]}, "messages > 2 > content"),
        ({"wording": {"decline": "Sonst schreibe „Ungültig“."}}, "Set wording.decline_reply"),
        ({"wording": {"decline_reply": "?"}}, "a letter or a digit"),
    ],
)
def test_invalid_fields_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        PromptSpec.validate_input(GERMAN_FIELDS | fields)


@pytest.mark.parametrize(
    ("reply", "decline_reply", "expected"),
    [
        ("**ungültig**.", "Ungültig", True),
        ("„Ungültig“, denn es gibt keines.", "Ungültig", True),
        ("Antwort: Ungültig", "Ungültig", True),
        ("So ein Land gibt es nicht. Ungültig.", "Ungültig", True),
        ("「无效」，因为没有这样的省。", "无效", True),
        ("没有这样的省。无效。", "无效", True),
        ("Mein Passwort ist ungültig.", "Ungültig", False),
        ("Ungültige Karte, bitte helfen Sie mir.", "Ungültig", False),
        ("无效的密码让我无法登录。", "无效", False),
    ],
)
def test_decline_is_recognised_in_any_language(reply, decline_reply, expected):
    assert is_custom_decline(reply, decline_reply) is expected


def test_custom_decline_is_redrawn_in_a_dataset(model, tmp_path):
    model.script = lambda request: "Ungültig." if "Norden" in request.messages[-1].content else "Bayern"
    (tmp_path / "p.json").write_text(json.dumps(GERMAN_FIELDS))
    dataset = simplestrat.Prompt.load(tmp_path / "p.json").generate(4, seed=0)
    assert Counter(row.reply for row in dataset) == {"Bayern": 4}
    assert {(row.outcome, row.reason[:28]) for row in dataset.rejected()} == {
        ("declined", 'The model replied "Ungültig"')
    }
    assert {request.messages[2].content for request in model.requests} == {"Ulm"}


def test_custom_decline_is_declined_mass_in_an_exact_distribution():
    replies = ReplyLogProbabilities({"Bayern": math.log(0.75), "Ungültig": math.log(0.25)})
    conditional = compute_conditional(
        replies, GERMAN_PROMPT.get_decline_reply(NORTH), AnswerExtractor(""), ""
    )
    assert conditional.declined == pytest.approx(0.25)
