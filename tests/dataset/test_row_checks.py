"""The checks that embed rows, with the real sentence encoders."""

import json
import random
import re

import pytest

from core.backends.model_spec import Model
from core.errors import InputError
from core.prompt.edits import build_facet_from_rows
from core.prompt.model import PromptSpec
from core.prompt.tree import add_children
from simplestrat.cli import main
from simplestrat.dataset.job import build_extension_params, create_dataset_job
from simplestrat.dataset.results import DatasetReader
from storage.prompts import save_version
from storage.tables import Origin
from tests.dataset.fake_models import (
    generate_dataset,
    generate_interrupted_dataset,
    save_ticket_version,
    use_arrival_in_order,
)
from tests.support.fake_writer import generate_writer_reply

REQUEST = "Write a one-sentence message that a customer might send to a bank's support chat."
REWORDINGS = [
    "I've lost my card and need a replacement.",
    "I can't find my card anywhere and would like to get it replaced.",
    "My card is lost, so I need a replacement.",
    "I have lost my card, can I get a replacement?",
    "Hello, I lost my card and need a new one.",
]
CARD_PROBLEMS = [
    "My card was declined at the supermarket.",
    "My new card still hasn't arrived.",
    "The ATM swallowed my card.",
    "I forgot the PIN of my card.",
    "My card is damaged and the chip doesn't work.",
    "Someone used my card without my permission.",
]
INTENTS = {"lost card": "I have lost my card.", "exchange rate": "What is your exchange rate for euros?"}
HOSTED_MODEL = Model(name="openai/gpt-4o")


def save_labelled_tree(**changes):
    options = [{"label": label, "text": f"The message is about: {label}.", "weight": 1} for label in INTENTS]
    facets = [{"name": "Intent", "pinned": True, "options": options}]
    prompt = PromptSpec.validate_input({"request": REQUEST, "facets": facets} | changes)
    children = {(("Intent", label),): ["at home", "abroad"] for label in INTENTS}
    return save_version(add_children(prompt, children), Origin.IMPORTED)


def get_row_and_attempt(request):
    return tuple(map(int, request.id.split("/")[1:]))


def script_first_replies(model, first_replies, other_replies):
    def generate_reply(request):
        row, attempt = get_row_and_attempt(request)
        return other_replies[row] if attempt else first_replies[row]

    model.script = generate_reply


@pytest.mark.parametrize(("duplicates", "rejected_count"), [("near", 0), ("semantic", 4)])
def test_only_the_semantic_filter_rejects_rewordings(model, duplicates, rejected_count):
    script_first_replies(model, REWORDINGS + CARD_PROBLEMS[4:], ["", *CARD_PROBLEMS])
    dataset = generate_dataset(save_ticket_version(request=REQUEST), 7, duplicates=duplicates)
    assert dataset.summary.rows == 7
    assert [row.reason for row in dataset.iter_rejected_rows()] == ["It repeats row 0."] * rejected_count


def test_semantic_filter_reads_another_script_than_the_request(model):
    replies = [
        "我的银行卡丢了，需要补办一张。",
        "我把银行卡弄丢了，想补办一张新卡。",
        "请问今天欧元的汇率是多少？",
    ]
    script_first_replies(model, replies, ["", "转账三天了还没有到账。"])
    dataset = generate_dataset(save_ticket_version(request=REQUEST), 3, duplicates="semantic")
    assert [row.index for row in dataset.iter_rejected_rows()] == [1]


def test_semantic_filter_refuses_too_many_rows():
    version, message = save_ticket_version(), "at most 100,000 rows; got 100,001"
    with pytest.raises(InputError, match=message):
        create_dataset_job(version, Model(), 100_001, duplicates="semantic")
    dataset = DatasetReader(create_dataset_job(version, Model(), 10, duplicates="semantic"))
    with pytest.raises(InputError, match=message):
        build_extension_params(dataset.job, 100_001)


@pytest.mark.parametrize("duplicates", ["exact", "semantic"])
def test_interrupted_run_drops_the_same_duplicates(model, monkeypatch, duplicates):
    use_arrival_in_order(model, monkeypatch)
    model.script = lambda request: random.Random(request.seed).choice(REWORDINGS[:2] + CARD_PROBLEMS)
    version = save_ticket_version(request=REQUEST)
    expected = generate_dataset(version, 7, duplicates=duplicates)
    assert expected.summary.attempts > 10
    actual = generate_interrupted_dataset(model, version, 7, [5, 10], duplicates=duplicates)
    assert list(actual.iter_rows()) == list(expected.iter_rows())
    assert list(actual.iter_rejected_rows()) == list(expected.iter_rejected_rows())


def test_label_check_refills_mislabelled_rows_and_judges_only_doubtful_ones(model):
    ambiguous = {"Good morning, is anyone there?": "unclear", "Thanks, that is all for today.": "1"}

    def generate_reply(request):
        text = request.messages[-1].content
        if request.id.startswith("judge"):
            return json.dumps({"q1": next(label for reply, label in ambiguous.items() if reply in text)})
        _, attempt = get_row_and_attempt(request)
        if "lost card" in text:
            return [INTENTS["exchange rate"], *ambiguous][attempt]
        return INTENTS["exchange rate"]

    model.script = generate_reply
    dataset = generate_dataset(save_labelled_tree(), 2)
    assert {row.stratum["Intent"]: row.reply for row in dataset.iter_rows()} == {
        "lost card": "Thanks, that is all for today.",
        "exchange rate": INTENTS["exchange rate"],
    }
    assert [row.reason for row in dataset.iter_rejected_rows()] == [
        "The label check's encoder found: Intent is exchange rate, not lost card.",
        "The label check's judge found: Intent is unclear, not lost card.",
    ]
    assert sum(request.id.startswith("judge") for request in model.requests) == 2


def test_sample_names_the_label_check_if_it_leaves_rows_missing(model, tmp_path, capsys):
    model.script = lambda _: INTENTS["exchange rate"]
    (path := tmp_path / "prompt.json").write_text(save_labelled_tree().prompt.to_json())
    assert main(["sample", str(path), "-n", "2"]) == 1
    assert "The label check could not confirm some labels." in capsys.readouterr().err
    assert main(["sample", str(path), "-n", "2", "--no-check-labels"]) == 0
    assert main(["sample", str(path), "-n", "2", "--no-check-labels", "--drop-duplicates", "semantic"]) == 1


def test_label_check_is_the_default_only_for_a_labelled_tree_and_a_local_model():
    def is_checked(version, model, **options):
        return DatasetReader(create_dataset_job(version, model, 5, **options)).settings.check_labels

    tree = save_labelled_tree()
    assert is_checked(tree, Model())
    assert is_checked(tree, HOSTED_MODEL, check_labels=True)
    assert is_checked(save_ticket_version(), Model(), check_labels=True)
    assert not is_checked(tree, HOSTED_MODEL)
    assert not is_checked(tree, Model(), check_labels=False)
    assert not is_checked(tree, Model(), judge=Model())
    assert not is_checked(tree, Model(), method="temperature")
    assert not is_checked(save_ticket_version(), Model())
    with pytest.raises(InputError, match="needs a pinned facet"):
        is_checked(tree, Model(), method="temperature", check_labels=True)


def test_copies_of_examples_are_rejected_although_duplicates_are_kept(model):
    examples = ["How do I activate my new card?", "Why was I charged a fee for a cash withdrawal?"]
    copies = [
        "Hello there, support team, I have just one question. How do I activate my new card?",
        "Why was I charged a fee for my cash withdrawal",
        "How can I get my new card activated?",
    ]
    script_first_replies(model, [*copies, CARD_PROBLEMS[1]], [CARD_PROBLEMS[1]] * 3)
    dataset = generate_dataset(save_labelled_tree(examples=examples), 4, check_labels=False)
    assert [row.reply for row in dataset.iter_rows()] == [CARD_PROBLEMS[1]] * 4
    assert {row.reason for row in dataset.iter_rejected_rows()} == {"It copies one of the prompt's examples."}


def test_open_ended_requests_each_get_a_tree_by_default(model):
    model.script = generate_writer_reply
    requests = ["Write a question for a forum.", "Write a note for your neighbour."]
    dataset = generate_dataset(save_ticket_version(), 8, requests=requests, planner=Model())
    rows = list(dataset.iter_rows())
    assert [row.request for row in rows if f"Topic: {row.stratum['Topic']}" in row.prompt] == requests * 4
    assert [row.stratum["tone"] for row in rows].count("angry") == 2
    with pytest.raises(InputError, match="only if each request is stratified"):
        create_dataset_job(save_ticket_version(), Model(), 8, planning_method="tree")


def test_growth_with_the_planner_gives_later_rows_new_leaves(model):
    model.script = generate_writer_reply
    rows = list(generate_dataset(save_labelled_tree(), 64, check_labels=False).iter_rows())
    assert len({row.reply for row in rows[:32]}) == 2
    assert len({row.reply for row in rows[32:]}) > 4


def test_label_check_of_many_labels_asks_the_judge_about_two(model):
    def generate_reply(request):
        if not request.id.startswith("judge"):
            return "Good morning, is anyone there?"
        return json.dumps(dict.fromkeys(request.schema["properties"], "1"))

    model.script = generate_reply
    rows = [{"label": label, "weight": 1} for label in ("fees", "loans", "cards", "transfers", "mortgages")]
    facet = build_facet_from_rows("Intent", rows).replace(pinned=True)
    version = save_version(PromptSpec(request=REQUEST, facets=[facet]), Origin.EDITED)
    dataset = generate_dataset(version, 5, check_labels=True, max_attempts=5)
    texts = [request.messages[-1].content for request in model.requests if request.id.startswith("judge")]
    assert {
        len(question.splitlines()) for text in texts for question in re.findall(r"(?:\d\. Intent.*\n)+", text)
    } == {2}
    assert 0 < dataset.summary.rows < 5  # the judge always selects the first of the two
