"""Read stored calibration reports."""

from itertools import takewhile
from typing import NamedTuple

from core.calibration.report import Calibration
from simplestrat.calibration.settings import CalibrationConfig, CalibrationSettings
from storage.artifacts import get_artifact
from storage.jobs import list_jobs
from storage.prompts import iter_lineage
from storage.tables import Origin, Version

REPORT_ARTIFACT = "calibration"


class StoredCalibration(NamedTuple):
    version: Version
    report: Calibration


def find_refittable_job(version: Version, config: CalibrationConfig) -> int | None:
    """Return the job that calibrated `version`, if its measurements can be fitted to `config.target`."""
    fitted, target = version.prompt.fitted, config.target
    if not (fitted and target and version.job_id) or len({answer.share for answer in target.answers}) > 1:
        return None
    report = load_calibration_report(version.job_id) if version.origin == Origin.CALIBRATED else None
    is_same_sampler = (fitted.model, fitted.temperature) == (config.model.name, config.temperature)
    return (
        version.job_id
        if is_same_sampler and report and report.measured and not report.has_later_edits
        else None
    )


def load_calibration_report(job_id: int) -> Calibration | None:
    """Return the job's latest report, which is partial until the job finishes."""
    body = get_artifact(job_id, REPORT_ARTIFACT)
    return Calibration.validate_input(body) if body else None


def find_calibration(version: Version) -> StoredCalibration | None:
    """Return the latest calibration that produced or retained `version`, else its calibrated ancestor's."""
    for job in list_jobs(CalibrationSettings.kind, version.prompt_id):
        if job.result.get("version_id") == version.id and (report := load_calibration_report(job.id)):
            return StoredCalibration(version, report)
    for ancestor in takewhile(lambda ancestor: ancestor.prompt.fitted, iter_lineage(version)):
        job_id = ancestor.job_id if ancestor.origin == Origin.CALIBRATED else None
        if job_id and (report := load_calibration_report(job_id)):
            return StoredCalibration(ancestor, report)
    return None
