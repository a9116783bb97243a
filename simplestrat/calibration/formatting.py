"""Format a calibration report as text, for the page, the command line and the API."""

from core.calibration.report import Calibration, CalibrationRound
from core.metrics import compute_perfect_sampler_kl
from simplestrat.terminal import format_text_table

MAX_NAMED_DOUBTS = 20


def describe_target(report: Calibration) -> str:
    survey = report.survey
    if report.open_ended:
        work = "A topic tree was checked on fresh rows" if report.vendi else "Facets were added and audited"
        return f"The replies are open-ended, so there is no list to fit. {work} instead."
    if survey.given:
        return f"The target is your {len(survey.candidates):,} answers and their shares."
    headline = f"The target is even over {len(survey.candidates):,} model-listed candidates"
    if survey.pinned:
        headline += ", within each choice of pinned options"
    if survey.barred:
        headline += f" ({len(survey.barred):,} more belong to an option pinned at zero)"
    if survey.is_partial:
        return (
            f"{headline}, not over all valid answers: at least {survey.unseen:,.0f} more are likely unseen, "
            "and the list has the model's own biases."
        )
    return f"{headline}. The survey estimates {survey.unseen:,.0f} more unseen."


def describe_changes(report: Calibration) -> list[str]:
    """Compare the result with its input, and name the facets that it dropped."""
    sentences, target = [], report.survey.answers.target_shares
    if report.distinct:
        before, after = (f"{count.successes} of {count.total}" for count in report.distinct)
        sentences.append(f"New replies that are usable and distinct: {before} before, {after} after.")
    if report.vendi:
        sentences.append("Vendi score of those replies: {:.1f} before, {:.1f} after.".format(*report.vendi))
    if report.input_round:
        before, after = (f"{r.compute_distance(target):.1%}" for r in (report.input_round, report.rounds[-1]))
        sentences.append(
            f"Distance from the target (rows that would have to change): {before} before, {after} after."
        )
    if report.dropped:
        names = ", ".join(f"“{name}”" for name in report.dropped)
        sentences.append(f"Calibration dropped {names}. Pin a property to keep it.")
    return sentences


def describe_even_draw(report: Calibration) -> str:
    return (
        f"If you need only the answers, an even draw from the {len(report.survey.candidates):,} candidates "
        "serves better than this prompt: it is exactly on target, and needs no model."
    )


def format_round_kl(report: Calibration, fit: CalibrationRound) -> str:
    if fit.kl is None:
        return "unknown"
    return f"{fit.kl:.2f}" if report.samples else f"≤ {fit.kl:.2f}"


def describe_kl_method(report: Calibration) -> str:
    if not report.samples:
        return (
            "KL(target ‖ p) over the candidates, from the model's exact probabilities. The rarest replies "
            "are left out, so the true KL is no higher."
        )
    text = f"Valid-only KL over the candidates, each on {report.samples:,} held-out samples"
    if (last_count := report.rounds[-1].samples or report.samples) != report.samples:
        return f"{text}, and the last on {last_count:,}."
    text += "."
    if len({answer.share for answer in report.survey.candidates}) > 1:
        return text
    perfect_kl = compute_perfect_sampler_kl(len(report.survey.candidates), report.samples)
    return f"{text} As many independent, even draws would score {perfect_kl:.2f}."


def format_calibration_report(report: Calibration) -> list[str]:
    lines = [str(report.verdict), describe_target(report), *describe_changes(report)]
    if report.rounds:
        rows = [(fit.title, format_round_kl(report, fit), f"{fit.valid:.0%}") for fit in report.rounds]
        lines += [format_text_table(("Round", "KL", "Valid"), rows), describe_kl_method(report)]
    if report.single_weight is not None:
        lines.append(f"{report.single_weight:.0%} of the weight is on strata that fit one answer only.")
    for facet in report.sensitive:
        changes = (f"{label} {share:.0%} → {facet.after[label]:.0%}" for label, share in facet.before.items())
        lines.append(f"{facet.facet}: {', '.join(changes)}.")
    lines += filter(None, [report.survey.checks])
    if doubtful := list(report.survey.doubts):
        more = f", and {len(doubtful) - MAX_NAMED_DOUBTS:,} more" * (len(doubtful) > MAX_NAMED_DOUBTS)
        lines.append(f"Doubtful candidates: {', '.join(doubtful[:MAX_NAMED_DOUBTS])}{more}.")
    if report.prefers_even_draw:
        lines.append(describe_even_draw(report))
    return [*lines, *report.notes, f"Set-up calls: {report.calls:,}."]
