"""Jobs that earlier releases left unfinished can be resumed. `interrupted.py` wrote their databases."""

import gzip
from pathlib import Path
from unittest.mock import patch

import pytest
from jinja2 import Template

from core.errors import SimpleStratError
from simplestrat.jobs.registry import JOB_DEFINITIONS
from storage.jobs import JobState, get_job, get_job_state
from tests.golden.cases import CASES
from tests.golden.fake_models import create_fake_backend
from tests.golden.recording import Recorder, find_differences, load_recording
from tests.golden.runner import read_outcome, run_logged_job, use_database

DUMP_PATHS = sorted(Path(__file__).parent.glob("[0-9]*/interrupted/*.sql.gz"))
# Their stored calls differ from those of a new job, and so does the outcome, which includes the calls.
CASES_WITH_CHANGED_CALLS = {
    "0.1.0/across",
    "0.1.0/bench_sampled",
    "0.1.0/calibrate_exact",
    "0.1.0/calibrate_open_ended",
    "0.1.0/calibrate_pilot",
    "0.1.0/stratify_full",
}


def get_case_name(dump_path):
    return dump_path.name.removesuffix(".sql.gz")


@pytest.fixture(params=DUMP_PATHS, ids=lambda path: f"{path.parents[1].name}-{get_case_name(path)}")
def dump_path(request):
    return request.param


@pytest.fixture
def connection(dump_path, tmp_path):
    with use_database(tmp_path) as connection:
        connection.executescript(gzip.decompress(dump_path.read_bytes()).decode())
        yield connection


@pytest.fixture
def job_id(connection):
    return connection.execute("SELECT max(id) FROM jobs").fetchone()[0]


def read_replies(connection):
    calls = connection.execute("SELECT job_id, key, messages, status, text, raw FROM calls").fetchall()
    attempts = connection.execute("SELECT run_id, row, number, call, outcome, text FROM attempts").fetchall()
    return {*calls, *attempts}


def test_fixtures_cover_every_released_job_kind():
    released_kinds = JOB_DEFINITIONS.keys() - {"diversity", "extract", "split"}  # newer than the release
    assert {CASES[get_case_name(path)].jobs[-1].kind for path in DUMP_PATHS} == released_kinds


def test_interrupted_job_finishes_without_repeating_stored_calls(dump_path, connection, job_id):
    stored_replies = read_replies(connection)
    stored_keys = {f"job {job}: {key}" for job, key in connection.execute("SELECT job_id, key FROM calls")}
    assert get_job_state(get_job(job_id)) is JobState.INTERRUPTED

    recorder = Recorder(create_fake_backend)
    run_logged_job(job_id, recorder)

    assert get_job_state(get_job(job_id)) is JobState.DONE
    assert not stored_keys & recorder.calls.keys()
    assert stored_replies <= read_replies(connection)
    if f"{dump_path.parents[1].name}/{get_case_name(dump_path)}" in CASES_WITH_CHANGED_CALLS:
        return
    # The same outcome as without the interruption. A stored call whose id has changed would be a surplus.
    expected = load_recording(get_case_name(dump_path))["outcome"]
    assert list(find_differences(expected, read_outcome(connection))) == []


def test_changed_templates_keep_replies_and_job_finishes_or_names_next_step(connection, job_id):
    stored_replies = read_replies(connection)
    render_template = Template.render

    def render_changed_template(template, *args, **kwargs):
        text = render_template(template, *args, **kwargs)
        # The example templates render JSON, which a prefix would break.
        return text if text.lstrip().startswith(("{", "[")) else f"Read this first.\n{text}"

    with patch.object(Template, "render", render_changed_template):
        try:
            run_logged_job(job_id, Recorder(create_fake_backend))
        except SimpleStratError:
            job = get_job(job_id)
            assert get_job_state(job) is JobState.FAILED
            assert "start a new" in job.error.lower()
        else:
            assert get_job_state(get_job(job_id)) is JobState.DONE

    assert stored_replies <= read_replies(connection)
