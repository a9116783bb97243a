"""Render a calibration report: KL by round, each answer's share, and the reason for each stratum."""

import plotly.graph_objects as go
import streamlit as st

from core.calibration.report import Calibration
from core.prompt.distribution import StratumDistribution
from pages.components.calibration.candidates import render_candidates, render_even_draw
from pages.components.common.chart_style import METHOD_COLORS, render_figure, style_figure
from pages.components.common.formatting import (
    escape_markdown,
    format_chart_text,
    format_count,
    format_percent,
)
from pages.components.common.page_layout import render_next_steps
from pages.components.common.verdict import render_verdict
from pages.components.comparison.chart import render_answer_figure
from pages.components.exact.charts import build_probability_figure
from pages.components.prompt.strata_table import WEIGHT_COLUMN, build_strata_table
from simplestrat.calibration.formatting import (
    describe_changes,
    describe_kl_method,
    describe_target,
    format_round_kl,
)
from simplestrat.calibration.results import load_calibration_report
from simplestrat.comparison.results import describe_temperature
from simplestrat.jobs.results import Job
from simplestrat.prompts.library import Version

MAX_BARS = 60


def render_calibration_progress(job: Job) -> None:
    report = load_calibration_report(job.id)
    if report and report.survey.candidates:
        st.caption(f"{format_count(len(report.survey.candidates), 'candidate')} so far.")
        if report.interim:
            with st.container(horizontal=True, vertical_alignment="center"):
                content = report.interim.to_json()
                st.download_button("Download the fit so far", content, "prompt.json", on_click="ignore")
                st.caption("It can be sampled now, but has not been compared with your input yet.")
        if report.rounds:
            _render_charts(report, "live")


def render_calibration(version: Version, calibrated: Version, report: Calibration) -> None:
    """`version` is `calibrated`, or a later edit of it."""
    subject = "" if calibrated.id == version.id else f"Version {calibrated.number}, before your edits"
    render_verdict(report.verdict, subject)
    st.markdown(escape_markdown(" ".join([describe_target(report), *describe_changes(report)])))
    caption = f"In {report.calls:,} set-up calls"
    if report.adopted and (metadata := calibrated.prompt.fitted):
        caption += f", for {metadata.model} at {describe_temperature(metadata.temperature)}"
    st.caption(escape_markdown(" ".join([f"{caption}.", *(() if report.open_ended else report.notes)])))
    render_next_steps(version, "compare", "strata", "generate")
    if not report.adopted:
        return
    if report.open_ended:
        st.markdown("\n".join(f"- {escape_markdown(note)}" for note in report.notes))
        return
    _render_metrics(report)
    _render_charts(report, "done")
    if report.sensitive:
        _render_sensitive_shares(report)
    if report.prefers_even_draw:
        render_even_draw(calibrated.prompt, report)
    survey_tab, strata_tab = st.tabs(["Candidates", "Why each stratum is there"])
    distribution = StratumDistribution(calibrated.prompt)
    table = build_strata_table(distribution, distribution.enumerate_strata())
    strata_tab.dataframe(table, hide_index=True, column_config=WEIGHT_COLUMN)
    with survey_tab:
        render_candidates(version, calibrated, report)


def _render_metrics(report: Calibration) -> None:
    baseline, final = report.rounds[0], report.rounds[-1]
    kl, valid, strata, single = st.columns(4)
    kl.metric("KL", format_round_kl(report, final), help=describe_kl_method(report))
    kl.caption(f"Temperature only: {format_round_kl(report, baseline)}. Zero is exactly on target.")
    valid.metric("Replies that are a candidate", format_percent(final.valid))
    valid.caption(f"Temperature only: {format_percent(baseline.valid)}. Others: wrong, declined or unlisted.")
    strata.metric("Strata", f"{final.strata:,}")
    strata.caption("Each is a prompt of its own.")
    single.metric("Weight on one-answer strata", format_percent(report.single_weight or 0))
    single.caption("These fit one answer only, though none names it.")


def _render_charts(report: Calibration, key: str) -> None:
    rounds_column, answers_column = st.columns([2, 5], gap="large")
    with rounds_column:
        st.subheader("KL by round", anchor=False)
        render_figure(_build_rounds_figure(report), f"rounds/{key}")
        st.caption(escape_markdown(describe_kl_method(report)))
    before, after = report.rounds[0].answers, report.rounds[-1].answers
    names = sorted(before, key=lambda name: (-before[name], -after[name], name))
    bar_names = names if len(names) <= MAX_BARS else [*names[: MAX_BARS // 2], *names[-MAX_BARS // 2 :]]
    with answers_column:
        st.subheader("Which answers gained", anchor=False)
        shares = {"temperature": before} | ({"calibrated": after} if len(report.rounds) > 1 else {})
        figure = build_probability_figure(shares, bar_names, report.survey.answers.target_shares)
        render_answer_figure(figure.update_yaxes(title="Share of replies"), f"gains/{key}")
        if len(names) > MAX_BARS:
            st.caption(f"Of {len(names):,} answers, the most and least frequent with temperature only.")


def _build_rounds_figure(report: Calibration) -> go.Figure:
    rounds, indices = report.rounds, list(range(len(report.rounds)))
    values = [fit.kl or 0 for fit in rounds]
    bars = go.Bar(
        x=values,
        y=indices,
        orientation="h",
        text=[format_round_kl(report, fit) for fit in rounds],
        textposition="outside",
        cliponaxis=False,
        marker_color=[METHOD_COLORS["calibrated" if index else "temperature"] for index in indices],
        hoverinfo="text",
        hovertext=[f"Strata: {fit.strata:,}<br>Valid: {format_percent(fit.valid)}" for fit in rounds],
    )
    titles = [format_chart_text(fit.title, 16, 2) for fit in rounds]
    y_range = [max(len(rounds), 5) - 0.5, -0.5]
    y_axis = {"tickvals": indices, "ticktext": titles, "range": y_range, "showgrid": False}
    x_axis = {"range": [0, 1.4 * (max(values) or 1)], "title": "nats"}
    return style_figure(go.Figure(bars), 380, yaxis=y_axis, xaxis=x_axis)


def _render_sensitive_shares(report: Calibration) -> None:
    st.subheader("Sensitive shares", anchor=False)
    st.caption("Model-labelled, on 24 answers spread over each distribution. To set a share, pin a facet.")
    rows = [
        {"Facet": shares.facet, "Option": label, "Temperature only": format_percent(share)}
        | {"Calibrated": format_percent(shares.after[label])}
        for shares in report.sensitive
        for label, share in shares.before.items()
    ]
    st.dataframe(rows)
