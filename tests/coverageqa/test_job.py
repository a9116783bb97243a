import json
import math
import re
import shutil
import threading

import pytest

from core.backends.base import ReplyStatus
from core.backends.model_spec import Model
from core.coverageqa.aggregation import group_by_split
from core.coverageqa.methods import BENCHMARK_METHODS
from core.coverageqa.results import read_benchmark_result
from core.errors import ModelError
from core.inputs.files import UserFile
from core.prompt.distribution import StratumDistribution
from pages.components.coverageqa.charts import build_temperature_figure
from pages.components.coverageqa.print_export import build_printable_html
from simplestrat.cli import main
from simplestrat.coverageqa import tables
from simplestrat.coverageqa.estimate import estimate_benchmark
from simplestrat.coverageqa.formatting import format_benchmark_csv
from simplestrat.coverageqa.job import build_benchmark_settings
from simplestrat.coverageqa.results import load_benchmark_result
from simplestrat.questions.question_sets import load_question_set
from storage.jobs import list_jobs
from tests.coverageqa.fake_models import generate_benchmark_reply
from tests.exact.fake_models import TableScorer
from tests.support.fake_models import STATES, ScriptedBackend


@pytest.fixture
def run_bench(questions_file, capsys):
    def run_command(*arguments, status=0):
        assert main(["bench", "--questions", questions_file, "--model", "hf/scripted", *arguments]) == status
        return capsys.readouterr()

    return run_command


def read_questions(path):
    return read_benchmark_result(UserFile.from_path(path)).questions


def parse_without_timings(output):
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in json.loads(output)]


def test_every_method_reports_expected_scores_and_cost(run_bench, benchmark_model):
    output = run_bench("--methods", ",".join(BENCHMARK_METHODS), "--temperature", "1,0", "-n", "20", "--json")
    rows = {(row["method"], row["temperature"]): row for row in json.loads(output.out)}
    assert len(rows) == 2 * len(BENCHMARK_METHODS)
    assert "Estimate: " in output.err

    def get_metrics(method):
        return [rows[method, 0][name] for name in ("recall", "precision", "calls", "setup_calls")]

    # Means over two questions, with 8 and 4 answers. The model generates two of the second question's.
    assert get_metrics("temperature") == [(1 / 8 + 1 / 4) / 2, 1, 20, 0]
    assert get_metrics("list") == [(1 + 2 / 4) / 2, (0.8 + 0.2) / 2, 1, 0]
    assert get_metrics("verbalized") == [(4 / 8 + 2 / 4) / 2, (1 + 0.5) / 2, 5, 0]
    assert get_metrics("history") == [(1 + 2 / 4) / 2, (1 + 0.1) / 2, 20, 0]
    assert get_metrics("simplestrat")[::2] == [(4 / 8 + 1 / 4) / 2, 20]
    assert rows["independent", 0]["setup_calls"] == 7
    assert (rows["list", 1]["input_tokens"], rows["list", 1]["kl"]) == (10, None)
    assert not any(
        "Alaska" in message.content for request in benchmark_model.requests for message in request.messages
    )


def test_text_table_lists_methods_and_winning_metrics(run_bench, benchmark_model):
    lines = run_bench("--only", "0", "--temperature", "0").out.splitlines()
    assert [line.split("|")[1].strip() for line in lines[2:6]] == [
        "Temperature only",
        "SimpleStrat, as in the paper",
        "SimpleStrat, even allocation",
        "One list",
    ]
    assert "Recall, F1, Sampled KL" in lines[5]


def test_exact_kl_matches_equation_2_and_result_omits_unsampled_answers(run_bench, monkeypatch, tmp_path):
    scorer = TableScorer()
    scorer.script = lambda request: (
        scorer._sample_reply(request) if "@" in request.id else generate_benchmark_reply(request)
    )
    monkeypatch.setattr("simplestrat.jobs.context.create_backend", lambda *_: scorer)
    path = tmp_path / "result.json"
    run_bench("--methods", "temperature,independent", "-o", str(path))
    states, pacific = read_questions(path)
    for trial in states.trials:
        prompt, probabilities = trial.setup.prompt, dict.fromkeys(STATES, 0)
        for stratum, weight in StratumDistribution(prompt).enumerate_strata().items():
            for reply, probability in scorer.get_probabilities(prompt.build_messages(stratum), 1).items():
                if reply.strip("*.") in probabilities:
                    probabilities[reply.strip("*.")] += weight * probability
        expected = sum(math.log(1 / 8 / mass) for mass in probabilities.values()) / 8
        assert trial.scores[0].exact.kl == pytest.approx(expected)
    exact = pacific.trials[0].scores[0].exact
    assert (exact.kl, exact.zero_mass_count) == (None, 2)
    assert "Alaska" not in path.read_text()


@pytest.mark.storage
def test_resumed_job_prints_the_same_json_and_repeats_no_call(run_bench, benchmark_model, capsys):
    def fail_on_call_250(request):
        if len(benchmark_model.requests) == 250:
            raise ModelError("Down.")
        return generate_benchmark_reply(request)

    arguments = ("--methods", "independent,history", "--temperature", "0.5,1", "-n", "40", "--json")
    initial_threads = set(threading.enumerate())
    benchmark_model.script = fail_on_call_250
    assert "simplestrat resume 1" in run_bench(*arguments, status=1).err
    assert len(load_benchmark_result(1).questions) == 1
    assert main(["resume", "1"]) == 0
    resumed, call_ids = capsys.readouterr().out, [request.id for request in benchmark_model.requests]
    assert len(call_ids) - 1 == len(set(call_ids)) == 2 * (7 + 160)
    assert parse_without_timings(resumed) == parse_without_timings(run_bench(*arguments).out)
    assert set(threading.enumerate()) <= initial_threads


def test_changed_model_revision_is_rejected(run_bench, benchmark_model, tmp_path, capsys):
    path = str(tmp_path / "result.json")
    run_bench("--methods", "list", "-o", path)
    benchmark_model.info = ScriptedBackend(generate_benchmark_reply, revision="2").info
    assert "revision 1" in run_bench("--methods", "list", "--add-to", path, status=2).err
    benchmark_model.info = ScriptedBackend(generate_benchmark_reply).info
    assert main(["resume", "--last"]) == 1
    assert "has changed" in capsys.readouterr().err


def test_merged_partial_runs_equal_a_single_run(run_bench, benchmark_model, tmp_path):
    def read_answer_counts(path):
        return {
            (question.text, trial.method): trial.scores[0].answers
            for question in read_questions(path)
            for trial in question.trials
        }

    single_path, merged_path = str(tmp_path / "single.json"), str(tmp_path / "merged.json")
    run_bench("--methods", "independent,list", "-o", single_path)
    planning_calls = sum("@" not in request.id for request in benchmark_model.requests)
    for index, methods in (("1", "list"), ("0", "list,independent"), ("1", "independent")):
        run_bench("--only", index, "--methods", methods, "--add-to", merged_path)
    assert read_answer_counts(merged_path) == read_answer_counts(single_path)
    assert sum("@" not in request.id for request in benchmark_model.requests) == planning_calls
    assert read_questions(merged_path)[0].trials[1].setup.cost.calls == 7


def test_method_added_from_another_database_reuses_the_result_files_plan(
    run_bench, benchmark_model, tmp_path, monkeypatch
):
    path = str(tmp_path / "result.json")
    run_bench("--methods", "independent", "-o", path)
    monkeypatch.setenv("SIMPLESTRAT_DATABASE_URL", f"sqlite:///{tmp_path / 'other.sqlite'}")
    benchmark_model.requests.clear()
    run_bench("--methods", "simplestrat", "--add-to", path)
    assert sum("#test/" not in request.id for request in benchmark_model.requests) == 200
    paper, even = (trial.setup.prompt for trial in read_questions(path)[0].trials)
    assert [facet.options for facet in paper.facets] == [facet.options for facet in even.facets]


def test_unreadable_plan_is_reported_and_the_job_finishes(run_bench, benchmark_model):
    def generate_reply(request):
        is_truncated = "@" not in request.id and "Pacific" in request.messages[-1].content
        return ("{", ReplyStatus.CUT_OFF) if is_truncated else generate_benchmark_reply(request)

    benchmark_model.script = generate_reply
    output = run_bench()
    assert "“Name a Pacific state.” SimpleStrat, as in the paper (no strata): " in output.err
    assert "| SimpleStrat, as in the paper (no strata on 1 of 2 questions) " in output.out
    questions = load_benchmark_result(1).questions
    assert [bool(question.trials[1].setup.prompt.facets) for question in questions] == [True, False]
    assert_every_export_is_marked("no strata")


def assert_every_export_is_marked(label):
    [split] = group_by_split(load_benchmark_result(1).questions)
    for table in (
        tables.build_json_means(split),
        tables.build_means_table(split),
        tables.build_claims_table(split),
        tables.build_differences_table(split, "temperature", "recall"),
        tables.build_domains_table([split]),
        tables.build_questions_table(split),
    ):
        assert label in format_benchmark_csv(table).lower()
    assert label in build_temperature_figure(split, "recall").data[1].name
    assert label in build_printable_html("Title", split, 100).partition("<figure>")[0]


@pytest.mark.parametrize("status", [ReplyStatus.CUT_OFF, ReplyStatus.REFUSED])
def test_unusable_samples_are_marked_with_their_cause(run_bench, benchmark_model, tmp_path, status):
    benchmark_model.script = lambda r: ("Well, the", status) if "@" in r.id else generate_benchmark_reply(r)
    path = tmp_path / "result.json"
    rows = json.loads(
        run_bench("--methods", "temperature,independent", "-n", "9", "--json", "-o", str(path)).out
    )
    assert [row["problem"] for row in rows] == ["unusable replies on 2 of 2 questions"] * 2
    assert rows[1]["verdict"]["status"] == "inconclusive"
    assert (
        read_questions(path)[0].trials[0].scores[0].problem == f"Of 9 attempts: 9 {status.replace('_', ' ')}."
    )
    assert_every_export_is_marked("unusable replies")


def test_help_lists_every_method(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--help"])
    text = capsys.readouterr().out.rpartition("--methods A,B")[2].partition("(default")[0]
    assert set(BENCHMARK_METHODS) <= set(re.findall(r"\w+", text))


@pytest.mark.parametrize(
    ("name", "temperature"), [("anthropic/claude-haiku-5-5", None), ("openai/gpt-6-luna", 1)]
)
def test_baseline_methods_run_through_provider_sdks(run_bench, server, name, temperature):
    def handle_call(call):
        if "list every" in call.prompt:
            return server.build_response(call, "Ohio; Utah")
        verbalized_reply = '{"responses": [{"text": "Utah", "probability": 1}]}'
        return server.build_response(call, verbalized_reply if "probability" in call.prompt else "Ohio")

    server.handle_call = handle_call
    model = ("--model", name, "--base-url", server.base_url)
    output = run_bench(*model, "--only", "0", "-n", "4", "--methods", "list,verbalized,history", "--json")
    assert [(row["temperature"], row["recall"], row["calls"]) for row in json.loads(output.out)] == [
        (temperature, 2 / 8, 1),
        (temperature, 1 / 8, 4),
        (temperature, 1 / 8, 4),
    ]
    assert "Estimated cost" in output.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--methods", "lists"], 'no method "lists"'),
        (["--only", "2"], "between 0 and 1; got 2"),
        (["-n", "0"], "between 1 and 10,000; got 0"),
        (["--temperature", "1,nan"], "temperature must be between"),
        (["-o", "result.csv"], ".json"),
        (["--questions", "missing.json"], "Cannot read"),
    ],
)
def test_invalid_arguments_create_no_job(run_bench, benchmark_model, arguments, cause):
    assert cause in run_bench(*arguments, status=2).err
    assert list_jobs() == []


def test_add_to_rejects_and_preserves_a_non_result_file(run_bench, benchmark_model, questions_file, tmp_path):
    other_file = str(shutil.copy(questions_file, tmp_path / "other.json"))
    assert "not a benchmark result" in run_bench("--add-to", other_file, status=2).err
    assert len(load_question_set(other_file).questions) == 2
    assert benchmark_model.requests == list_jobs() == []


def test_estimate_counts_calls_and_uses_measured_timings(run_bench, benchmark_model, questions_file):
    questions = load_question_set(questions_file).select_questions()
    settings = build_benchmark_settings(
        questions, Model(name="hf/scripted"), ["temperature", "list"], [0.5, 1]
    )
    assert (
        "404 calls" in run_bench("--methods", "temperature,list", "--temperature", "0.5,1", "--estimate").err
    )
    assert benchmark_model.requests == list_jobs() == []
    before = estimate_benchmark(settings)
    run_bench("--methods", "temperature,list", "--temperature", "0.5,1")
    after = estimate_benchmark(settings)
    assert len(benchmark_model.requests) == 404
    assert ("assumed" in before.basis, "job 1" in after.basis) == (True, True)
    assert after.seconds < before.seconds / 10
