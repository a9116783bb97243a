"""Every control of the Calibrate page, in Chromium, and its states."""

import pytest
from playwright.sync_api import expect

from core.backends.model_spec import Model
from core.errors import CalibrationError
from simplestrat.calibration.job import create_calibration_job
from simplestrat.calibration.settings import CalibrationSettings
from simplestrat.jobs.runner import run_job
from storage.jobs import list_jobs
from tests.calibration.helpers import save_animal_version
from tests.support.controls import open_controls
from tests.support.pages import click_button, get_text, open_page


def test_every_control_of_the_calibrate_page(hosted_model):
    # The scripted job may end before the page shows its first fit.
    with open_controls(
        "calibrate", ignore=["Download the fit so far"], version=save_animal_version().id
    ) as app:
        assert "/compare" in app.follow_link("Sample and compare")
        app.fill_input("Temperature", 0.7)
        app.fill_input("Budget, in calls", 400)
        app.upload_file("Your own target", "target.csv", "answer,share\nOwl,5\nOx,3\nSwan,2\n")
        app.expect_text("3 rows")
        app.click_control("Calibrate to your target")
        app.wait_for_jobs()
        app.expect_text("The target is your 3 answers")
        app.expect_text("A verdict needs a sample of about")

        app.click_control("Calibrate again")
        expect(app.page.get_by_text("target.csv")).to_have_count(0)
        app.click_control("Calibrate", within=app.page.get_by_test_id("stMain"))
        app.wait_for_jobs()
        app.expect_text("even over 24 model-listed candidates")
        app.edit_cell(0, 0, None)
        assert b"Cougar | Puma" in app.download_file("Download the candidates")
        app.fill_input("Rows", 48)
        assert app.download_file("Download an even draw").count(b"Cougar") == 2
        app.click_control("Refit to this table")
        app.wait_for_jobs()
        app.expect_text("The target is your 23 answers")
        app.upload_file("Or replace the table with a list", "list.txt", "Owl\nOx\n")
        app.click_control("Refit to the uploaded list")
        app.wait_for_jobs()
        app.expect_text("The target is your 2 answers")
        app.click_control("Why each stratum is there")
        app.click_control("Candidates")
        assert "/strata?version=5" in app.follow_link("Edit the strata")
    configs = [CalibrationSettings.from_job(job).config for job in list_jobs()]
    assert [(c.temperature, c.budget, bool(c.target)) for c in configs] == [
        (0.7, 500, True),
        (0.7, 500, True),
        (0.7, 400, False),
        (0.7, 400, True),
    ]


def test_failed_job_keeps_its_server_model_and_can_be_dismissed(hosted_model):
    hosted_model.script, version = lambda request: "Invalid", save_animal_version()
    server_model = Model(name="vllm/served", base_url="http://127.0.0.1:8123/v1")
    with pytest.raises(CalibrationError):
        run_job(create_calibration_job(version, server_model), {})
    app = open_page("calibrate", version=version.id)
    assert "vllm/served at http" in get_text(app.caption)
    assert ("no version was saved" in get_text(app.error), len(app.success)) == (True, 0)
    click_button(app, "Dismiss")
    assert not app.error
