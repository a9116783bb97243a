import json

import pytest

from core.backends.base import ReplyStatus
from core.backends.model_spec import Model
from core.errors import UnreadableReplyError
from core.planning.brainstorm import ReasoningLength
from core.planning.method_selection import LENGTH_SAMPLE_COUNT
from core.planning.pipeline import compute_plan_key, plan_prompt
from core.progress import Monitor
from core.prompt.edits import set_pinned
from simplestrat.jobs.runner import run_job
from simplestrat.planning.facet_job import create_facet_proposal_job
from simplestrat.planning.job import build_planning_settings, create_planning_job
from storage.jobs import get_job
from storage.prompts import get_version, list_prompts, save_version
from storage.tables import Origin
from tests.support.fake_models import ScriptedBackend, build_states_prompt, generate_state_reply


def run_planning(**options):
    job_id = create_planning_job(build_planning_settings("Name a US state.", Model(), **options))
    return get_version(run_job(job_id, {})["version_id"])


def plan_with_script(script):
    return plan_prompt(ScriptedBackend(script), "Name a US state.", ReasoningLength.COMPACT, 0, Monitor())


@pytest.mark.parametrize("length", ReasoningLength)
def test_plan_runs_every_stage_and_records_drop_reasons(length):
    backend = ScriptedBackend(generate_state_reply)
    prompt = plan_prompt(backend, "Name a US state.", length, 0, Monitor())
    assert [r.id.split("/")[0] for r in backend.requests] == ["brainstorm", *["forecast"] * 5, "review"]
    assert [f.name for f in prompt.get_active_facets()] == [
        "Is it eastern?",
        "Is it coastal?",
        "Is it large?",
    ]
    assert prompt.get_facet("Is it coastal?").get_target_shares() == {"True": 0.46, "False": 0.54}
    assert "same split as “Is it coastal?”" in prompt.get_facet("Is it landlocked?").reasoning
    assert "names an answer" in prompt.get_facet("Is it Kansas?").reasoning
    assert "Counted them." in prompt.get_facet("Is it Kansas?").reasoning


def test_review_corrects_shares_and_replaces_unbalanced_property():
    def generate_reply(request):
        reply = json.loads(generate_state_reply(request))
        if request.id.startswith("review"):
            reply["A"]["percent"], reply["B"]["percent"], reply["keep"] = 90, 40, ["A", "B"]
        return json.dumps(reply)

    weights = {f.name: f.options[0].weight for f in plan_with_script(generate_reply).get_active_facets()}
    assert weights == {"Is it coastal?": 0.4, "Is it large?": 0.52}


def test_short_token_limit_requires_short_examples():
    def generate_long_examples(request):
        return generate_state_reply(request).replace(
            '_example": "', '_example": "I have been waiting all week for '
        )

    assert (
        plan_with_script(generate_state_reply).max_tokens,
        plan_with_script(generate_long_examples).max_tokens,
    ) == (40, 512)


def test_invalid_forecast_is_repaired():
    def generate_reply(request):
        if request.id == "forecast/1/0":
            return '{"reasoning": "Most.", "first_group": 0, "second_group": 0}'
        if request.id == "forecast/1/1":
            assert "cannot both be empty" in request.messages[-1].content
            return 'Sorry:\n```json\n{"reasoning": "Some.", "first_group": 41, "second_group": 59}\n```'
        return generate_state_reply(request)

    assert plan_with_script(generate_reply).get_facet("Is it coastal?").options[0].weight == 0.41


@pytest.mark.parametrize("response", ["About half, I think.", ('{"reasoning": "Ab', ReplyStatus.CUT_OFF)])
def test_unreadable_forecast_fails_the_job_and_stores_no_prompt(model, response):
    model.script = lambda request: (
        response if request.id.startswith("forecast/2") else generate_state_reply(request)
    )
    job_id = create_planning_job(build_planning_settings("Name a US state.", Model()))
    with pytest.raises(UnreadableReplyError):
        run_job(job_id, {})
    assert get_job(job_id).raw_reply == (response if isinstance(response, str) else response[0])
    assert sum(request.id.startswith("forecast/2") for request in model.requests) == 3
    assert list_prompts() == []


def test_slow_model_defaults_to_compact_reasoning(model):
    assert run_planning().form == "full"
    model.info = ScriptedBackend(None, slow=True).info
    assert run_planning().form == "compact"


def test_plan_is_cached_unless_proposed_again(model):
    first = run_planning()
    call_count = len(model.requests)
    assert run_planning().prompt == first.prompt
    assert len(model.requests) == call_count
    pinned = save_version(set_pinned(first.prompt, "Is it large?", True), Origin.EDITED, first)
    reproposed = run_planning(again=True, parent=pinned)
    assert len(model.requests) == 2 * call_count - LENGTH_SAMPLE_COUNT  # the token limit shows short answers
    assert (reproposed.prompt_id, reproposed.number) == (first.prompt_id, 3)
    assert reproposed.prompt.get_facet("Is it large?").pinned


def test_facet_job_adds_a_facet_under_each_parent_option(model):
    def generate_reply(request):
        assert "by: region" in request.messages[0].content
        labels = ["North", "South"] if "in the east" in request.messages[0].content else ["Hills", "Plains"]
        options = [
            {"label": label, "sentence": f"It is {label}.", "percent": 30 + 40 * k}
            for k, label in enumerate(labels)
        ]
        return json.dumps({"name": "Region", "options": options})

    model.script = generate_reply
    version = save_version(build_states_prompt(), Origin.IMPORTED)
    prompt = get_version(
        run_job(create_facet_proposal_job(version, Model(), "region", "east"), {})["version_id"]
    ).prompt
    assert [(f.parent.option, f.get_target_shares()) for f in prompt.facets[2:]] == [
        ("True", {"North": 0.3, "South": 0.7}),
        ("False", {"Hills": 0.3, "Plains": 0.7}),
    ]


def test_plan_call_ids_equal_the_first_releases_but_its_untested_plans_are_not_reused():
    arguments = "Name a US state.", ScriptedBackend(None).info, None, ReasoningLength.FULL
    assert compute_plan_key(*arguments) != "75f5eff1eca999e2a7adbf8733fb6d773920cd8551a252b58670a18eea63db68"
    assert compute_plan_key(*arguments, seed=0) == "plan/efb6c0302946ab2b"
