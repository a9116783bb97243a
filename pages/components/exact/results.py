"""Render stored exact distributions at the selected temperature: top answers, measures and details."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import streamlit as st
from streamlit.column_config import NumberColumn, TextColumn
from streamlit.delta_generator import DeltaGenerator

from core.answers.reweighting import PromptChange
from core.exact.distribution import AnswerDistribution, ExactMixture, rank_by_max_probability
from core.metrics import compute_entropy_bits
from core.sampling.methods import METHODS
from pages.components.common.chart_style import render_figure
from pages.components.common.formatting import escape_markdown, format_count, format_glossary, join_truncated
from pages.components.common.page_layout import render_next_step
from pages.components.comparison.answer_editors import render_answer_set_editor, render_merge_editor
from pages.components.comparison.chart import render_answer_figure
from pages.components.exact.charts import (
    HeatmapRow,
    build_probability_figure,
    build_sample_overlay_figure,
    build_stratum_heatmap_figure,
    build_temperature_curve_figure,
    format_probability,
)
from simplestrat.comparison.results import RunResult, get_run_method, list_comparison_runs, score_run
from simplestrat.exact.formatting import list_caveats, write_exact_csv
from simplestrat.exact.results import ExactResults
from simplestrat.prompts.library import Version

DEFAULT_BAR_COUNT, MAX_BAR_COUNT = 20, 120
MAX_HEATMAP_STRATA = 32
MAX_DETAIL_ANSWERS = 30
MAX_LISTED_ANSWERS = 200
MEASURE_DESCRIPTIONS = {
    "KL": "KL(target ‖ p) in nats. 0 is perfect; rare answers and Invalid mass both raise it.",
    "Valid-only KL": "KL(p ‖ target) among the valid answers alone. It stays finite at every temperature.",
    "Entropy": "How evenly the answers that were found spread, in bits.",
    "Valid": "The probability of an answer in the answer set.",
    "Found": "The probability of the answers that enumeration reached.",
    "Declined": "The probability of replying “Invalid”.",
    "Wrong": "The probability of the replies that were found and match no valid answer.",
    "Unexplored": "The probability of all the replies that were too unlikely to reach.",
}


@dataclass(frozen=True)
class ExactView:
    """Stored results, with the page's choice of temperature and distribution."""

    version: Version
    results: ExactResults
    curves: Mapping[str, Mapping[float, ExactMixture]]  # by method and temperature, with the baseline first
    temperature: float
    after_redraws: bool

    @property
    def mixtures(self) -> dict[str, ExactMixture]:
        return {method: curve[self.temperature] for method, curve in self.curves.items()}

    @property
    def distributions(self) -> dict[str, AnswerDistribution]:
        return {method: self.select_distribution(mixture) for method, mixture in self.mixtures.items()}

    def select_distribution(self, mixture: ExactMixture) -> AnswerDistribution:
        return mixture.after_redraws if self.after_redraws else mixture.per_attempt


def render_view_controls(version: Version, results: ExactResults) -> ExactView | None:
    curves, key = results.get_curves(version.prompt), "exact_temperature"
    temperatures = [t for t in results.baseline if all(t in curve for curve in curves.values())]
    if not temperatures:
        return None
    st.session_state[key] = min(temperatures, key=lambda t: abs(t - st.session_state.get(key, 1.0)))
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        st.segmented_control("Temperature", temperatures, required=True, format_func="{:g}".format, key=key)
        distribution = st.segmented_control(
            "Distribution",
            ("Eq. 2", "After redraws"),
            default="Eq. 2",
            required=True,
            key="exact_distribution",
            help="The paper's Eq. 2 is one attempt, which may be declined. After redraws is what sampling "
            "delivers: a declined attempt is drawn again, keeping its pinned options.",
        )
    return ExactView(version, results, curves, st.session_state[key], distribution == "After redraws")


def render_exact_view(view: ExactView) -> DeltaGenerator:
    """Render the measures, chart and tabs. Return the toolbar under the chart, for further buttons."""
    glossary = _render_measures(view)
    chart, toolbar = st.container(), st.container(horizontal=True, vertical_alignment="center", gap="medium")
    is_expanded = toolbar.toggle("More answers", help=f"Draw up to {MAX_BAR_COUNT}.")
    log_scale = toolbar.toggle("Log scale")

    def build_csv() -> str:
        write_exact_csv(view.curves, buffer := io.StringIO())
        return buffer.getvalue()

    name = f"exact-version-{view.version.number}.csv"
    hint = "Every answer at every temperature, by Eq. 2 and after redraws."
    toolbar.download_button("CSV", build_csv, name, help=hint, on_click="ignore", icon=":material/download:")
    with chart:
        _render_top_answers(view, MAX_BAR_COUNT if is_expanded else DEFAULT_BAR_COUNT, log_scale)
    st.caption(glossary)
    renderers: dict[str, Callable[[], None]] = {
        "Against temperature": lambda: _render_temperature_curve(view),
        "By stratum": lambda: _render_stratum_heatmap(view),
        "Sampled over exact": lambda: _render_sample_overlay(view),
        "Matching": lambda: render_merge_editor(view.version.prompt_id, _render_wrong_answers(view)),
        "Answer set": lambda: render_answer_set_editor(view.version.prompt_id),
    }
    tabs = st.tabs(list(renderers), key="exact_tab", on_change="rerun")
    for tab, render_tab in zip(tabs, renderers.values(), strict=True):
        if tab.open:  # rendering only this tab keeps a slider move fast
            with tab:
                render_tab()
    return toolbar


def _render_top_answers(view: ExactView, bar_count: int, log_scale: bool) -> None:
    distributions, (*_, primary_mixture) = view.distributions, view.mixtures.values()
    shares = {method: distribution.answers for method, distribution in distributions.items()}
    answers = rank_by_max_probability(shares.values())
    source = view.results.source
    if answers and not primary_mixture.is_open_ended and source:
        # The baseline's order is stable while the sliders move.
        bars = sorted(answers[:bar_count], key=lambda answer: -shares["temperature"].get(answer, 0))
        is_lower_bound = any(distribution.is_lower_bound for distribution in distributions.values())
        target = primary_mixture.answer_set.target_shares if primary_mixture.answer_set else None
        figure = build_probability_figure(shares, bars, target, is_lower_bound, log_scale)
        render_answer_figure(figure, "exact_top")
        caption_parts = [f"Version {view.version.number}", source.model, source.precision]
        if len(bars) < len(answers):
            caption_parts.append(f"the {len(bars)} likeliest of {len(answers):,} answers")
        st.caption(escape_markdown(" · ".join(filter(None, caption_parts))))
    for method, mixture in view.mixtures.items():
        notes = list_caveats(mixture, source.precision if source else "")
        if count := distributions[method].zero_mass_count:
            notes.append(f"{format_count(count, 'answer')} cannot occur at this temperature; there is no KL.")
        if notes:
            st.warning(escape_markdown(f"{METHODS[method].title}: {' '.join(notes)}"), icon=":material/info:")
    if primary_mixture.is_open_ended:
        render_next_step("compare", view.version, label="Sample instead")


def _render_measures(view: ExactView) -> str:
    """Render the table of measures, and return its glossary."""
    answer_set, rows = view.results.extractor.answers, []
    for method, result in view.distributions.items():
        if answer_set:
            measures = {"KL": result.kl, "Valid-only KL": result.valid_only_kl}
            masses = {"Valid": result.valid, "Declined": result.declined, "Wrong": result.wrong}
        else:
            measures = {"Entropy": _compute_entropy(result)}
            masses = {"Found": result.valid, "Declined": result.declined}
        masses["Unexplored"] = result.unexplored
        row = {"Method": METHODS[method].title + (" (estimate)" if view.mixtures[method].is_estimate else "")}
        row |= {name: "–" if value is None else f"{value:.2f}" for name, value in measures.items()}
        rows.append(row | {name: format_probability(p) for name, p in masses.items()})
    columns = {name: TextColumn(help=text, alignment="right") for name, text in MEASURE_DESCRIPTIONS.items()}
    st.dataframe(rows, column_config=columns, height="content")
    hint = "" if answer_set else " Give an answer set below for KL."
    return format_glossary(MEASURE_DESCRIPTIONS, rows[0]) + hint


def _compute_entropy(distribution: AnswerDistribution) -> float | None:
    return compute_entropy_bits(distribution.answers) if distribution.valid else None


def _render_temperature_curve(view: ExactView) -> None:
    def compute_measure(mixture: ExactMixture) -> float | None:
        distribution = view.select_distribution(mixture)
        return distribution.valid_only_kl if mixture.answer_set else _compute_entropy(distribution)

    has_answers = view.results.extractor.answers is not None
    name, unit = ("Valid-only KL", "nats") if has_answers else ("Entropy", "bits")
    values = {method: {t: compute_measure(m) for t, m in c.items()} for method, c in view.curves.items()}
    render_figure(build_temperature_curve_figure(values, f"{name} ({unit})", view.temperature), "exact_curve")
    inexact = [t for curve in view.curves.values() for t, m in curve.items() if m.per_attempt.is_lower_bound]
    caveat = f" From temperature {min(inexact):g}, over 5% is unexplored and left out." if inexact else ""
    st.caption(f"{MEASURE_DESCRIPTIONS[name]} {'Lower' if has_answers else 'Higher'} is more even.{caveat}")


def _render_stratum_heatmap(view: ExactView) -> None:
    if len(view.mixtures) == 1:
        st.info("No strata are scored for this version, so there is nothing to map.")
        return
    *_, (method, mixture) = view.mixtures.items()
    prompt, weights = view.version.prompt, mixture.strata.weights
    top_strata = set(sorted(weights, key=weights.__getitem__, reverse=True)[:MAX_HEATMAP_STRATA])
    conditionals = {s: mixture.mix_conditionals({s: 1.0}) for s in weights if s in top_strata}
    shares = [conditional.answers for conditional in conditionals.values()]
    answers = rank_by_max_probability(shares)[:MAX_DETAIL_ANSWERS]
    # Sorting the answers by their likeliest stratum makes the matrix block-diagonal.
    answers.sort(key=lambda answer: max(range(len(shares)), key=lambda index: shares[index].get(answer, 0)))
    rows = []
    for stratum, conditional in conditionals.items():
        names = [prompt.get_facet(f).get_option(o).display_name.removesuffix(".") for f, o in stratum]
        title = join_truncated(names, " · ", 125) or "No condition"
        label = f"{format_probability(weights[stratum])} · {title}"
        values = [conditional.answers.get(answer, 0.0) for answer in answers]
        values += [conditional.declined, conditional.wrong, conditional.unexplored]
        rows.append(HeatmapRow(label, " ".join(prompt.get_conditions(stratum)), values))
    columns = [*answers, "(declined)", "(wrong)", "(unexplored)"]
    render_figure(build_stratum_heatmap_figure(method, rows, columns), "exact_heat")
    note = f" These are the {len(rows)} heaviest of {len(weights)}." if len(rows) < len(weights) else ""
    st.caption(f"The likeliest answers within each stratum, beside its weight.{note}")


def _find_matching_runs(view: ExactView) -> dict[str, RunResult]:
    """Return each method's latest run with the view's model, temperature and prompt wording."""
    assert view.results.source is not None
    expected = (view.results.source.model, view.results.source.revision, view.temperature)
    results: dict[str, RunResult] = {}
    for run in list_comparison_runs(view.version.prompt_id):
        method = get_run_method(run).replace("independent", "simplestrat")  # both follow Eq. 2
        if (run.model, run.revision, run.temperature) == expected and method in view.curves.keys() - results:
            result = score_run(run, view.version, view.results.extractor)
            if result.shares and result.prompt_change is not PromptChange.WORDING:
                results[method] = result
    return results


def _render_sample_overlay(view: ExactView) -> None:
    if not (results := _find_matching_runs(view)):
        st.info(f"These prompts are not sampled with this model at temperature {view.temperature:g}.")
        render_next_step("compare", view.version, primary=False, label="Sample them")
    for method, result in results.items():
        distribution = view.mixtures[method].after_redraws
        exact = distribution.answers | distribution.wrong_answers
        count = sum(result.answer_counts.counts.values())
        interval_count = count if result.prompt_change is PromptChange.NONE else None
        answers = rank_by_max_probability([exact, result.shares])[:MAX_DETAIL_ANSWERS]
        figure = build_sample_overlay_figure(method, answers, exact, result.shares, interval_count)
        render_figure(figure, f"exact_overlay/{method}")
        summary = f"{METHODS[get_run_method(result.run)].title}: {format_count(count, 'sampled answer')}"
        note = "with 95% intervals" if interval_count else "reweighted to this version's weights"
        st.caption(f"{summary}, {note}, over the exact values after redraws.")


def _render_wrong_answers(view: ExactView) -> list[str]:
    """List and return the likeliest wrong answers, or the likeliest answers if there is no answer set."""
    has_answers = view.results.extractor.answers is not None
    distributions = {METHODS[method].title: result for method, result in view.distributions.items()}
    shares = {title: d.wrong_answers if has_answers else d.answers for title, d in distributions.items()}
    answers = rank_by_max_probability(shares.values())[:MAX_LISTED_ANSWERS]
    if answers:
        st.caption(f"The likeliest {'replies that match no valid answer' if has_answers else 'answers'}.")
        rows = [{"Reply": a} | {title: 100 * p.get(a, 0.0) for title, p in shares.items()} for a in answers]
        st.dataframe(rows, column_config=dict.fromkeys(shares, NumberColumn(format="%.3f%%")))
    else:
        st.caption("No such reply was found.")
    return answers
