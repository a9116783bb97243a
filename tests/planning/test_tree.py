"""Topic trees: their representation, their planning, and the routes that steer it."""

import json
from collections import Counter

import pytest

import simplestrat
from core.backends.base import ReplyStatus
from core.errors import InputError
from core.inputs.files import UserFile
from core.planning.brainstorm import FullBrainstorm
from core.planning.estimation import CompactForecast
from core.planning.examples import read_examples
from core.planning.method_selection import PlanningMethod, resolve_method
from core.planning.option_selection import clean_options
from core.planning.tree_growth import split_leaves
from core.planning.tree_plan import plan_tree
from core.progress import Monitor
from core.prompt.distribution import StratumDistribution
from core.prompt.edits import add_facet, build_facet_from_rows
from core.prompt.model import PromptSpec, read_prompt
from core.prompt.tree import add_children, format_tree, has_tree, list_leaves, retire_node
from simplestrat.cli import main
from tests.support.fake_models import ScriptedBackend
from tests.support.fake_writer import DEFAULT_ROW, generate_writer_reply

REQUEST = "Write a message that a customer might send."
BASE = PromptSpec(request=REQUEST)


def add_pinned_labels(prompt, name, weights):
    rows = [{"label": label, "weight": weight} for label, weight in weights.items()]
    return add_facet(prompt, build_facet_from_rows(name, rows).replace(pinned=True))


def build_list_backend(lists):
    """Reply to each planner call with the list of the first key that its last message contains."""

    def generate_reply(request):
        text = request.messages[-1].content
        items = next((items for key, items in lists.items() if key in text), [])
        return json.dumps(dict.fromkeys(request.schema["properties"], items))

    return ScriptedBackend(generate_reply)


def list_leaf_labels(prompt):
    return [leaf.labels for leaf in list_leaves(prompt)]


@pytest.fixture
def writer(model):
    model.script = generate_writer_reply
    return model


def test_retiring_leaves_keeps_pinned_shares_and_one_leaf_under_each_label():
    prompt = add_pinned_labels(BASE, "Topic", {"a": 3, "b": 1})
    prompt = add_children(prompt, {(("Topic", label),): ["x", "y"] for label in "ab"})
    for leaf in list_leaves(prompt):
        prompt = retire_node(prompt, leaf.path)
    assert [(leaf.labels, leaf.share) for leaf in list_leaves(prompt)] == [
        (("a", "y"), 0.75),
        (("b", "y"), 0.25),
    ]
    assert prompt.get_labels(list_leaves(prompt)[0].path) == {"Topic": "a", "Topic (2)": "y"}
    assert read_prompt(UserFile("prompt.json", prompt.to_json().encode())) == prompt


def test_add_children_extends_an_existing_list_and_formats_as_an_outline():
    prompt = add_children(BASE, {(): ["a", "b"]})
    prompt = add_children(
        prompt, {(): ["b", "c", "d"], (("Topic", "a"),): ["x", "y"], (("Topic", "b"),): ["z"]}
    )
    assert format_tree(prompt) == [
        " 25.0%  a",
        " 12.5%    x",
        " 12.5%    y",
        " 25.0%  b",
        " 25.0%  c",
        " 25.0%  d",
    ]


def test_clean_options_removes_placeholders_markers_and_repeats():
    placeholders = [
        "You like to do [activity]",
        "<name> is late",
        "a {city} trip",
        "Topic 3",
        "Other.",
        "…",
        "",
    ]
    assert clean_options([*placeholders, "1. lost\ncard.", "Lost card", "sum of [1, 2]", "x < y"]) == [
        "lost card",
        "sum of [1, 2]",
        "x < y",
    ]


def test_options_are_deduplicated_by_meaning_across_topics():
    backend = build_list_backend(
        {
            "Topic: activating a card": ["card was stolen", "the card has been stolen", "app shows an error"],
            "Topic: mortgages": ["my card was stolen", "fixed rate ends soon", "paying off a loan early"],
            "": ["card activation", "activating a card", "mortgages", "activate my card"],
        }
    )
    assert list_leaf_labels(plan_tree(backend, BASE, 13, 0, Monitor()))[:4] == [
        ("activating a card", "card was stolen"),
        ("activating a card", "app shows an error"),
        ("mortgages", "fixed rate ends soon"),
        ("mortgages", "paying off a loan early"),
    ]


def test_tree_grows_under_pinned_labels_without_options_of_a_sibling_label():
    base = add_pinned_labels(BASE, "Intent", {"late_delivery": 3, "wrong_size": 1, "unused": 0})
    backend = build_list_backend(
        {
            "late_delivery.": ["parcel is a week late", "shoes are the wrong size", "courier never came"],
            "wrong_size.": ["shirt is too small", "ring is too large"],
        }
    )
    prompt = plan_tree(backend, base, 4, 0, Monitor())
    assert list_leaf_labels(prompt) == [
        ("late_delivery", "parcel is a week late"),
        ("late_delivery", "courier never came"),
        ("wrong_size", "shirt is too small"),
        ("wrong_size", "ring is too large"),
    ]
    assert prompt.get_facet("Intent") == base.get_facet("Intent")
    assert StratumDistribution(prompt).compute_marginal("Intent")["late_delivery"] == pytest.approx(0.75)


@pytest.mark.parametrize("row_count", [6, 60])
def test_tree_has_about_one_equally_likely_leaf_per_row(row_count):
    backend = ScriptedBackend(generate_writer_reply)
    leaves = list_leaves(plan_tree(backend, BASE, row_count, 0, Monitor()))
    assert 0.6 * row_count <= len(leaves) <= 1.3 * row_count
    assert [leaf.share for leaf in leaves] == pytest.approx([1 / len(leaves)] * len(leaves))
    assert len({request.id for request in backend.requests}) == len(backend.requests)


def test_split_leaves_keeps_shares_and_skips_a_leaf_with_no_new_children():
    prompt = add_children(BASE, {(): ["cheese", "tennis"]})
    backend = build_list_backend(
        {"cheese": ["mould on brie", "fondue recipe"], "tennis": ["tennis", "Tennis!"]}
    )
    split = split_leaves(backend, prompt, [leaf.path for leaf in list_leaves(prompt)], 0, Monitor())
    assert {leaf.labels[-1]: leaf.share for leaf in list_leaves(split)} == {
        "tennis": 0.5,
        "mould on brie": 0.25,
        "fondue recipe": 0.25,
    }


@pytest.mark.parametrize(
    ("reply", "settings", "expected", "call_count"),
    [
        ("Ohio", {}, "simplestrat", 5),
        (DEFAULT_ROW, {}, "tree", 5),
        (("Once upon", ReplyStatus.CUT_OFF), {}, "tree", 5),
        ("Ohio", {"examples": [DEFAULT_ROW]}, "tree", 0),
        ("Ohio", {"schema": {"type": "object"}}, "tree", 0),
        (DEFAULT_ROW, {"max_tokens": 40}, "simplestrat", 0),
    ],
)
def test_auto_method_follows_reply_length(reply, settings, expected, call_count):
    backend, prompt = ScriptedBackend(lambda _: reply), PromptSpec(request=REQUEST, **settings)
    assert resolve_method(backend, prompt, PlanningMethod.AUTO, 0, Monitor()) == expected
    assert len(backend.requests) == call_count


def test_plan_passes_guidance_and_examples_to_planner_and_rows_and_caches_by_them(writer):
    options = {"n": 6, "guidance": "They are pilots.", "examples": [DEFAULT_ROW, " ", DEFAULT_ROW]}
    prompt = simplestrat.plan(REQUEST, **options)
    assert "Topic" in prompt.facets
    call_count = len(writer.requests)
    simplestrat.plan(REQUEST, **options)
    assert len(writer.requests) == call_count
    prompt.generate(3)
    texts = [request.messages[-1].content for request in writer.requests]
    assert all("They are pilots." in text for text in texts)
    assert [text.count(DEFAULT_ROW) for text in texts[-3:]] == [1] * 3
    assert any(DEFAULT_ROW in text for text in texts[:call_count])
    assert not any("Invalid" in text for text in texts)
    simplestrat.plan(REQUEST, n=6)
    assert "pilots" not in writer.requests[-1].messages[-1].content


def test_unreadable_planner_gives_a_usable_prompt_and_a_warning(model):
    model.script = lambda _: DEFAULT_ROW
    with pytest.warns(UserWarning, match="no usable topics"):
        prompt = simplestrat.plan(REQUEST)
    assert len(list(prompt.generate(2))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "number of rows"),
        ({"method": "forest"}, "'auto', 'tree' or 'simplestrat'"),
        ({"examples": [f"Row {k}" for k in range(101)]}, "limit of 100"),
        ({"examples": ["Row", None]}, "must be strings"),
        ({"guidance": "x" * 2001}, "limit of 2,000"),
    ],
)
def test_plan_rejects_bad_options_before_any_call(writer, options, message):
    with pytest.raises(InputError, match=message):
        simplestrat.plan(REQUEST, **options)
    assert not writer.requests


def test_stratify_grows_a_tree_under_a_prompt_file_and_keeps_the_papers_method(writer, tmp_path, capsys):
    source, examples = tmp_path / "labels.json", tmp_path / "rows.csv"
    source.write_text(add_pinned_labels(BASE, "Mood", {"calm": 1, "angry": 1}).to_json())
    examples.write_text(f'id,text\n1,"{DEFAULT_ROW}"\n')
    main(
        [
            "stratify",
            "--prompt",
            str(source),
            "-n",
            "12",
            "--guidance",
            "Be brief.",
            "--examples",
            str(examples),
        ]
    )
    prompt = read_prompt(UserFile("out.json", capsys.readouterr().out.encode()))
    assert (prompt.guidance, prompt.examples) == ("Be brief.", (DEFAULT_ROW,))
    assert Counter(labels[0] for labels in list_leaf_labels(prompt)).keys() == {"calm", "angry"}
    assert has_tree(prompt)

    writer.requests.clear()
    main(["stratify", REQUEST, "--method", "simplestrat"])
    assert writer.requests[0].id.startswith("brainstorm")


def test_a_long_example_file_is_sampled_with_a_notice():
    file = UserFile("rows.txt", "\n".join(f"Row {k}" for k in range(300)).encode())
    assert len(set(read_examples(file))) == 100
    assert "A random 100 of its 300" in file.summary.notices[-1]


@pytest.mark.parametrize("response_model", [FullBrainstorm, CompactForecast])
def test_planner_schemas_have_no_reasoning_field(response_model):
    assert "reasoning" not in json.dumps(response_model.model_json_schema())


def test_tree_names_the_language_of_a_request_that_is_not_english(writer):
    def generate_reply(request):
        is_language = request.id.startswith("tree/language")
        return '{"language": "Spanish"}' if is_language else generate_writer_reply(request)

    writer.script = generate_reply
    prompt = plan_tree(writer, PromptSpec(request="Escribe una pregunta de un turista."), 4, 0, Monitor())
    assert all("Write each in Spanish." in request.messages[-1].content for request in writer.requests[1:])
    assert "\nWrite in Spanish.\n" in prompt.build_messages(list_leaves(prompt)[0].path)[-1].content


@pytest.mark.parametrize("is_long", [False, True])
def test_request_follows_the_notes_unless_it_is_long(is_long):
    request = f"{REQUEST} " * 20 + "Be brief." if is_long else REQUEST
    prompt = add_children(PromptSpec(request=request), {(): ["fees", "cards"]})
    [message] = prompt.build_messages((("Topic", "fees"),))
    assert message.content.count(request) == 1
    assert (message.content.index(request) < message.content.index("Topic: fees")) == is_long


def test_examples_bound_the_situations_and_are_hidden_from_the_general_topics():
    examples = [
        f"Why was my card {verb}?" for verb in ("declined", "blocked", "charged", "replaced", "frozen")
    ]
    situations = ["my card was stolen", "a nanny cam for the kids", "fee on a bank card payment"]
    backend = build_list_backend({"Topic: security": situations, "subjects": ["security", "loans"]})
    prompt = plan_tree(backend, BASE.replace(examples=examples), 20, 0, Monitor())
    leaves = [labels[-1] for labels in list_leaf_labels(prompt) if labels[0] == "security"]
    assert leaves == [situations[0], situations[2]]
    texts = [r.messages[-1].content for r in backend.requests if r.id.startswith("tree/topics")]
    assert all((examples[0] in text) == ("subjects of the examples" in text) for text in texts)
