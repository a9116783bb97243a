"""The candidates of a calibration: an editable table to refit from, and an even draw from them."""

import io

import pandas as pd
import streamlit as st

from core.answers.answer_files import read_answers
from core.answers.answer_set import format_answer_lines
from core.calibration.candidate_table import (
    ALIASES,
    ANSWER,
    DOUBT,
    KEEP,
    SAME_AS,
    build_edited_answers,
    list_candidate_rows,
)
from core.calibration.report import Calibration
from core.inputs.files import TABLE_SUFFIXES
from core.prompt.model import PromptSpec
from core.sampling.baselines import draw_candidates
from pages.components.common.formatting import escape_markdown, format_count, truncate_text
from pages.components.common.job_launcher import render_launcher
from pages.components.common.page_layout import display_errors
from pages.components.common.uploads import read_upload
from simplestrat.calibration.formatting import describe_even_draw
from simplestrat.calibration.job import create_refit_job, estimate_refit_usage, get_calibration_config
from simplestrat.output_files import write_csv
from simplestrat.prompts.library import Version

MAX_DRAWN_ROWS = 100_000
PERCENT_COLUMN = st.column_config.NumberColumn(format="%.2f%%", disabled=True)


def render_even_draw(prompt: PromptSpec, report: Calibration) -> None:
    def build_csv() -> str:
        file = io.StringIO()
        write_csv(file, ["index", "answer"], map(list, enumerate(draw_candidates(prompt, row_count, seed=0))))
        return file.getvalue()

    box = st.container(border=True)
    box.markdown(describe_even_draw(report))
    with box.container(horizontal=True, vertical_alignment="bottom"):
        row_count = st.number_input("Rows", 1, MAX_DRAWN_ROWS, 100, key="calibrate/drawn rows", width=130)
        st.download_button("Download an even draw", build_csv, "answers.csv", "text/csv", on_click="ignore")


def render_candidates(version: Version, calibrated: Version, report: Calibration) -> None:
    """`version` is `calibrated`, or a later edit of it."""
    survey, rows = report.survey, list_candidate_rows(report)
    if not survey.given:
        caveat = "A model listed and checked these, with no answer set, so some may be wrong or missing."
        st.caption(escape_markdown(f"{caveat} {survey.checks}"))
    has_own_shares = len({answer.share for answer in survey.candidates}) > 1 and not survey.pinned
    config = None if has_own_shares else get_calibration_config(calibrated)
    table = pd.DataFrame(rows).astype({SAME_AS: "string", "Share": float})
    columns = {"Target": PERCENT_COLUMN, "Share": PERCENT_COLUMN}
    if config:
        st.caption("Untick an answer to strike it out, choose **Same as** to merge two, or add a row.")
        editable_columns = {
            KEEP: st.column_config.CheckboxColumn(default=True, width="small"),
            DOUBT: st.column_config.TextColumn(disabled=True, width="medium"),
            SAME_AS: st.column_config.SelectboxColumn(options=survey.answers.names),
            ALIASES: st.column_config.TextColumn(help="Separate spellings with |"),
        }
        table = st.data_editor(
            table,
            hide_index=True,
            num_rows="add",
            column_config=columns | editable_columns,
            placeholder="",
            key=f"calibrate/candidates/{calibrated.id}",
        )
    else:
        shown_columns = [ANSWER, DOUBT, ALIASES, *columns]
        st.dataframe(
            table, hide_index=True, column_order=shown_columns, column_config=columns, placeholder=""
        )
    basis = "of the delivered rows, from exact probabilities"
    if sample_count := report.rounds[-1].samples or report.samples:
        basis = f"of the last {sample_count:,} samples, in which an answer can be missing by chance"
    st.caption(f"**Target:** the share that the fit aimed at. **Share:** {basis}.")
    if survey.barred:
        names = escape_markdown(truncate_text(", ".join(survey.barred), 3000))
        st.markdown(f"**Correct, but pinned at zero ({len(survey.barred):,}):** {names}")
    if survey.unchecked:
        st.caption(f"The budget left {format_count(survey.unchecked, 'more answer')} unchecked.")
    actions = st.container(horizontal=True, vertical_alignment="bottom")
    if config:
        uploaded = None
        with display_errors():
            label, key = "Or replace the table with a list", f"calibrate/list/{calibrated.id}"
            upload = st.file_uploader(label, ["txt", "json", *TABLE_SUFFIXES], key=key)
            uploaded = read_upload(upload, read_answers) if upload else None

        def create_job(max_cost: float | None) -> int:
            edited_rows = table.astype(object).where(table.notna(), None).to_dict("records")
            return create_refit_job(version, config, uploaded or build_edited_answers(edited_rows), max_cost)

        actions = render_launcher(
            "refit",
            {"Refit to the uploaded list" if upload else "Refit to this table": create_job},
            [(config.model, estimate_refit_usage(version.prompt))],
            disabled=bool(upload and not uploaded),
            icon=":material/tune:",
        )
    content = format_answer_lines(survey.answers) + "\n"
    actions.download_button("Download the candidates", content, "candidates.txt", on_click="ignore")
