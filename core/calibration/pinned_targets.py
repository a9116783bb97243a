"""Make the target uniform within each combination of pinned options.

A target that is uniform over all answers would favor the strata in which the model ignores the pins.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from core.calibration.estimators import ConditionalEstimator
from core.calibration.report import Survey
from core.calibration.strata_pool import StrataPool
from core.prompt.model import Stratum


def assign_pinned_options(
    survey: Survey, lists: Mapping[Stratum, Sequence[str]], pool: StrataPool, estimator: ConditionalEstimator
) -> dict[str, Stratum]:
    """Map each candidate to the pinned options that it was listed under, or else is likeliest under.

    Candidates that belong to an option pinned at zero are omitted.
    """
    estimator.set_answers(survey.answers)

    def extract_names(text_lists: Iterable[Sequence[str]]) -> set[str]:
        return {estimator.extractor.extract_answer(text).answer for texts in text_lists for text in texts}

    pins_by_stratum = {stratum: pool.get_pinned_options(stratum) for stratum in pool.origins}
    groups = {pins: [s for s in pool.origins if pins_by_stratum[s] == pins] for pins in pool.pinned_shares}
    listed = {pins: extract_names([lists.get(pins, ())]) for pins in groups}
    mass = {pins: estimator.compute_matrix(strata).sum(axis=0) for pins, strata in groups.items()}
    allowed = set(survey.answers.names)
    if zero_weight_options := pool.get_zero_weight_options():
        replied = extract_names(estimator.get_replies(s) for strata in groups.values() for s in strata)
        included = set().union(*listed.values())
        excluded = extract_names(lists.get(option, ()) for option in zero_weight_options)
        allowed = ((included | replied) - excluded) | (included & replied)
    return {
        name: max(groups, key=lambda pins: (name in listed[pins], mass[pins][index]))
        for index, name in enumerate(survey.answers.names)
        if name in allowed
    }


def compute_pin_agreement(
    weights: Mapping[Stratum, float], survey: Survey, pool: StrataPool, estimator: ConditionalEstimator
) -> float | None:
    """Return the share of valid replies that belong to their stratum's pinned options, if a survey tells."""
    if not survey.pinned:
        return None
    agreeing = total = 0.0
    for stratum, row in zip(weights, estimator.compute_observed_matrix(list(weights)), strict=True):
        pins = pool.get_pinned_options(stratum)
        agreeing += (
            weights[stratum] * row[[pool.pins_by_answer[n] == pins for n in survey.answers.names]].sum()
        )
        total += weights[stratum] * row.sum()
    return float(agreeing / total) if total else 0.0


def apply_pinned_shares(survey: Survey, pool: StrataPool) -> Survey:
    assignment = pool.pins_by_answer
    sizes = Counter(assignment.values())
    shares = {name: pool.pinned_shares[pins] / sizes[pins] for name, pins in assignment.items()}
    candidates = [a.replace(share=shares[a.name]) for a in survey.candidates if a.name in shares]
    barred = [name for name in survey.answers.names if name not in shares]
    return survey.replace(candidates=candidates, barred=barred, pinned=True, pins=assignment)
