"""Start a calibration of a version, and show its progress and report."""

import streamlit as st

from core.answers.answer_files import read_answers
from core.inputs.files import TABLE_SUFFIXES
from core.limits import MAX_TEMPERATURE
from pages.components.calibration.results import render_calibration, render_calibration_progress
from pages.components.common.job_launcher import render_launcher
from pages.components.common.job_status import get_url_job, render_job_status
from pages.components.common.model_picker import render_model_line
from pages.components.common.page_layout import (
    display_errors,
    get_current_version,
    open_version,
    render_next_step,
    render_version_header,
    setup_page,
)
from pages.components.common.uploads import read_upload
from simplestrat.calibration.job import CALL_BUDGET_RANGE, create_calibration_job, estimate_calibration_usage
from simplestrat.calibration.results import find_calibration
from simplestrat.calibration.settings import CalibrationSettings
from simplestrat.jobs.results import Job, JobState, get_job_state, list_jobs
from simplestrat.model_catalog import accepts_temperature
from simplestrat.prompts.library import Version

INTRODUCTION = (
    "Calibration finds the valid answers, measures what each stratum really yields, and fits the weights "
    "until the answers come out evenly. The result is a new version that you can read and edit. For long "
    "replies there is no list to fit, so it improves the topic tree from a pilot, and keeps the result "
    "only if fresh rows are more varied."
)


def render_calibration_form(version: Version, latest_job: Job | None, is_running: bool) -> None:
    model, planner = render_model_line(version, "sampler", "planner")
    settings_column, target_column = st.columns(2)
    with settings_column.container(horizontal=True):
        temperature = None
        if model is None or accepts_temperature(model):
            temperature = st.number_input(
                "Temperature",
                0.0,
                MAX_TEMPERATURE,
                1.0,
                0.05,
                key="calibrate/temperature",
                help="The weights are fitted for this value.",
                width=130,
                persist_state="session",
            )
        budget = st.number_input(
            "Budget, in calls",
            *CALL_BUDGET_RANGE,
            None,
            50,
            key="calibrate/budget",
            placeholder="By set size",
            help="The maximum number of set-up calls. Reading one prompt's probabilities counts as one call.",
            width=160,
            persist_state="session",
        )
    target = None
    with target_column, display_errors():
        # The key changes with each job, so that a file is used only for the job that it was attached for.
        upload = st.file_uploader(
            "Your own target, in place of the survey (optional)",
            ["txt", "json", *TABLE_SUFFIXES],
            key=f"calibrate/target/{version.prompt_id}/{latest_job and latest_job.id}",
            help="One answer a line, or a table with the columns `answer` and `share`.",
        )
        target = read_upload(upload, read_answers) if upload else None

    def create_job(max_cost: float | None) -> int:
        assert model is not None
        return create_calibration_job(
            version, model, temperature, planner=planner, budget=budget, target=target, max_cost=max_cost
        )

    # The split of calls between the two models is unknown, so all are priced at the more expensive one.
    usage = estimate_calibration_usage(version.prompt, budget)
    models = sorted(
        filter(None, (model, planner)), key=lambda candidate: -(usage.estimate_cost(candidate) or 0)
    )
    priced_models = [m for m in dict.fromkeys(models) if m == models[0] or usage.estimate_cost(m) is None]
    render_launcher(
        "calibrate",
        {"Calibrate to your target" if upload else "Calibrate": create_job},
        [(priced_model, usage) for priced_model in priced_models],
        disabled=not (model and planner) or is_running or bool(upload and not target),
        icon=":material/tune:",
    )


setup_page("Calibrate")
job = get_url_job(CalibrationSettings.kind)
if job and job.status == JobState.DONE:
    open_version(job.result["version_id"])
    del st.query_params["job"]
    job = None
version = get_current_version()
render_version_header(version)
latest_job = next(iter(list_jobs(CalibrationSettings.kind, version.prompt_id, limit=1)), None)
if job is None or job.prompt_id != version.prompt_id:
    job = latest_job if latest_job and latest_job.status != JobState.DONE else None
    if job and get_job_state(job) is not JobState.RUNNING and job.created < version.created:
        job = None  # its error does not concern this later version; History still lists it
is_running = job is not None and get_job_state(job) is JobState.RUNNING
calibration = find_calibration(version)
with st.expander("Calibrate again") if calibration else st.container(border=True):
    st.caption(INTRODUCTION)
    render_calibration_form(version, latest_job, is_running)
if job:
    if is_running:  # so that its result opens when it ends
        st.query_params["job"] = str(job.id)
    render_job_status(job, render_calibration_progress)
if calibration and not is_running:
    render_calibration(version, *calibration)
elif not is_running:
    st.caption("Calibration is optional: the strata can be sampled as they are.")
    render_next_step("compare", version, primary=False)
