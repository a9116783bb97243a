"""Record the examples that a new data directory starts with: `python -m scripts.record_examples`."""

import argparse
import gzip
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from core.backends.model_spec import Model
from core.coverageqa.questions import load_curated_questions
from core.exact.reply_probabilities import BUDGET_FOR_MANY_STRATA, BUDGET_WITH_ANSWERS
from simplestrat.audit.job import create_run_audit_job, get_main_run
from simplestrat.calibration.job import create_calibration_job
from simplestrat.comparison.job import create_comparison_job
from simplestrat.dataset.diversity_job import DiversityPlan
from simplestrat.dataset.job import create_dataset_job
from simplestrat.dataset.results import DatasetReader
from simplestrat.exact.job import create_exact_job
from simplestrat.jobs.foreground import run_in_foreground
from simplestrat.planning.job import build_planning_settings, create_planning_job
from simplestrat.terminal import print_status
from storage.database import EXAMPLES_PATH, get_engine
from storage.prompts import delete_prompt, get_version, list_prompts, mark_recorded, set_answers

CALIBRATED_REQUESTS = (
    "Name one Great Lake in the United States.",
    "Name a member state of the European Union.",
)
# Each request, and the temperatures at which it is sampled.
REQUESTS = {
    "Name a US state.": (1.0,),
    CALIBRATED_REQUESTS[0]: (0.0, 0.5, 1.0, 1.5),
    "Suggest an English baby name.": (1.0,),
    CALIBRATED_REQUESTS[1]: (1.0,),
}
OPEN_ENDED_REQUEST = "Write a one-sentence message that a customer might send to a bank's support chat."
SAMPLE_COUNT, AUDITED_ROW_COUNT = 100, 10
SEED = 0


def record_example(request: str, temperatures: tuple[float, ...], model: Model) -> int:
    """Run the jobs that the pages would start, and return the prompt's id."""
    job_id = create_planning_job(build_planning_settings(request, model, seed=SEED))
    version = get_version(run_in_foreground(job_id)["version_id"])
    answers = next((q.answers for q in load_curated_questions().questions if q.text == request), None)
    set_answers(version.prompt_id, answers)
    token_budget = (
        BUDGET_FOR_MANY_STRATA if answers else BUDGET_WITH_ANSWERS
    )  # first letters make many strata
    run_in_foreground(create_exact_job(version, model, answers, budget=token_budget))
    methods = ["temperature", "simplestrat"]
    if request in CALIBRATED_REQUESTS:
        job_id = create_calibration_job(version, model, seed=SEED)
        version = get_version(run_in_foreground(job_id)["version_id"])
        run_in_foreground(create_exact_job(version, model, answers, budget=token_budget))
        methods.append("calibrated")
    run_in_foreground(create_comparison_job(version, model, methods, SAMPLE_COUNT, temperatures, seed=SEED))
    return version.prompt_id


def record_open_ended_example(model: Model) -> None:
    """Record a tree, its dataset and baseline, their diversity report and an audit, replacing old ones."""
    for saved, version in list_prompts(recorded=True):
        if version.prompt.request == OPEN_ENDED_REQUEST:
            delete_prompt(saved.id)
    job_id = create_planning_job(build_planning_settings(OPEN_ENDED_REQUEST, model, seed=SEED))
    version = get_version(run_in_foreground(job_id)["version_id"])
    for method in ("temperature", "simplestrat"):
        run_in_foreground(
            job_id := create_dataset_job(version, model, SAMPLE_COUNT, method=method, seed=SEED)
        )
    run_in_foreground(DiversityPlan.build(DatasetReader(job_id), judge=model).create_job(seed=SEED))
    run_in_foreground(create_run_audit_job(get_main_run(job_id), model, AUDITED_ROW_COUNT, seed=SEED))
    mark_recorded(version.prompt_id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open-ended-only", action="store_true", help="keep the other recorded examples")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        database, packed = Path(directory, "recording.sqlite"), Path(directory, "packed.sqlite")
        os.environ["SIMPLESTRAT_DATABASE_URL"] = f"sqlite:///{database}"
        if args.open_ended_only:
            database.write_bytes(gzip.decompress(EXAMPLES_PATH.read_bytes()))
        else:
            for request, temperatures in REQUESTS.items():
                mark_recorded(record_example(request, temperatures, Model()))
        record_open_ended_example(Model())
        # Pages open on the prompt that changed last.
        for prompt_id in sorted((saved.id for saved, _ in list_prompts(recorded=True)), reverse=True):
            mark_recorded(prompt_id)
        get_engine().dispose()
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM INTO ?", [str(packed)])
        EXAMPLES_PATH.write_bytes(gzip.compress(packed.read_bytes(), mtime=0))
    print_status(f"Wrote {EXAMPLES_PATH.name}.")


if __name__ == "__main__":
    main()
