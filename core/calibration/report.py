"""The report of a calibration, during and after its run. Field names are stored and documented."""

import math
from collections.abc import Iterator, Mapping

from pydantic import Field

from core.answers.answer_set import Answer, AnswerSet
from core.frozen_model import FrozenModel
from core.metrics import compute_wilson_interval
from core.prompt.model import PromptSpec, Stratum
from core.proportions import Proportion
from core.verdict import Verdict, VerdictStatus, assess_measurement, assess_share, combine_verdicts

PARTIAL_SURVEY_THRESHOLD = 0.2  # share of unseen answers
ANSWER_TOLERANCE = 0.02  # of each share in the user's target
MAX_DISTANCE = 0.15
ON_TARGET_DISTANCE = 0.05  # no further round is worth its calls
MAX_UNUSABLE_SHARE = 0.5
MAX_DEFECT_SHARE = 0.2  # of replies that miss a condition, or that are unusable or duplicates


class Survey(FrozenModel):
    """Candidates are answers that a model listed or gave, and then validated. No gold set is read."""

    candidates: tuple[Answer, ...] = ()
    rejected: tuple[str, ...] = ()
    unchecked: int = 0  # observed, but not validated
    unseen: float = 0.0  # estimated number of valid answers that were not observed
    given: bool = False  # the candidates are the user's target, so no survey ran
    pinned: bool = False  # the candidates' shares follow the pinned facets
    barred: tuple[str, ...] = ()  # valid, but under an option that is pinned at zero
    pins: dict[str, Stratum] = Field(default_factory=dict, repr=False)  # each candidate's pinned options
    doubts: dict[str, str] = Field(default_factory=dict)  # reasons by candidate, the most doubtful first
    checks: str = ""  # how the candidates were checked

    @property
    def answers(self) -> AnswerSet:
        return AnswerSet(answers=self.candidates)

    @property
    def unseen_share(self) -> float:
        return self.unseen / (self.unseen + len(self.candidates) or 1)

    @property
    def is_partial(self) -> bool:
        return self.unseen_share >= PARTIAL_SURVEY_THRESHOLD


class CalibrationRound(FrozenModel):
    """One weighting, evaluated on exact probabilities or on held-out samples."""

    title: str
    strata: int
    # Exact: an upper bound on KL(target ‖ p). Sampled: valid-only KL. None if an answer has no known mass.
    kl: float | None
    valid: float
    answers: dict[str, float]  # probabilities per attempt
    unusable: float = 0.0  # share of attempts that were declined or malformed, and so yield no row
    samples: int | None = None  # None if exact, and in reports that have only `Calibration.samples`

    @property
    def shares(self) -> dict[str, float]:
        """Each answer's share of the delivered rows, which include the wrong answers."""
        return {name: p / max(1 - self.unusable, 1e-9) for name, p in self.answers.items()}

    def compute_distance(self, target: Mapping[str, float]) -> float:
        """Return the total variation from `target`: the share of rows that would have to change."""
        return sum(max(target[name] - share, 0) for name, share in self.shares.items())


class MeasuredStratum(FrozenModel):
    """What a refit needs of one stratum. Exact probabilities are stored apart, by prompt."""

    stratum: Stratum
    kind: str  # a `StratumKind`
    target: str | None  # the answer that it was added for
    replies: dict[str, int]  # sampled counts; "" counts the non-answers


class SensitiveShares(FrozenModel):
    facet: str
    before: dict[str, float]  # by option label, among the answers that the judge labelled
    after: dict[str, float]


class Calibration(FrozenModel):
    open_ended: bool = False
    survey: Survey = Survey()
    rounds: tuple[CalibrationRound, ...] = ()  # the first is temperature only
    samples: int | None = None  # the default per round; None if the rounds are exact
    single_weight: float | None = None  # total weight of the strata that admit one answer only
    sensitive: tuple[SensitiveShares, ...] = ()
    notes: tuple[str, ...] = ()  # the stop reason, skipped steps and audit fixes
    calls: int = 0
    input_round: CalibrationRound | None = None  # the input prompt, measured like the last round
    adopted: bool = True  # False if the result was worse than the input, which then stays in use
    has_later_edits: bool = False  # made while the job ran: the version has them, the measurements do not
    dropped: tuple[str, ...] = ()  # names of the input's active facets that the result does not use
    agreement: float | None = None  # share of the replies that meet their pinned, or audited, conditions
    agreement_samples: int | None = None  # None if `agreement` is exact or does not apply; 0 if unmeasured
    distinct: tuple[Proportion, Proportion] | None = None  # open-ended: of the input, and of the result
    vendi: tuple[float, float] | None = None  # likewise, over the fresh rows that the judge accepted
    measured: tuple[MeasuredStratum, ...] = Field((), repr=False)
    interim: PromptSpec | None = Field(None, repr=False)  # the latest round's fit, while the job runs

    @property
    def prefers_even_draw(self) -> bool:
        """Whether the target is even over a whole list, and the fit is not known to be on it."""
        shares = self.survey.answers.target_shares if self.survey.candidates else {}
        is_even = len(set(shares.values())) == 1 and self.agreement is None and self.agreement_samples != 0
        is_exact = len(self.rounds) > 1 and not self.rounds[-1].samples
        is_worth_it = not is_exact or self.rounds[-1].compute_distance(shares) > ON_TARGET_DISTANCE
        return self.adopted and is_even and is_worth_it and not self.survey.is_partial

    @property
    def verdict(self) -> Verdict:
        """Whether the result is on target. A result that was not adopted is never met."""
        if not self.adopted:
            finding = "no better than" if self.vendi else "worse than"
            reason = f"The result was {finding} its input, so it was not adopted and the prompt is unchanged."
            return Verdict(status=VerdictStatus.MISSED, reason=reason)
        verdicts = list(self._assess_replies() if self.open_ended else self._assess_answers())
        if self.agreement is not None or self.open_ended:
            count, value = self.agreement_samples, self.agreement
            interval = compute_wilson_interval(value * count, count) if count and value is not None else None
            subject = "The share of replies that meet their conditions"
            verdicts.append(
                assess_measurement(
                    subject,
                    value,
                    1,
                    MAX_DEFECT_SHARE,
                    interval=interval,
                    sample_count=count,
                    bound="at least",
                )
            )
        elif self.agreement_samples == 0:
            reason = "Whether the replies meet their pinned conditions was not measured. Audit the result."
            verdicts.append(Verdict(status=VerdictStatus.INCONCLUSIVE, reason=reason))
        if self.has_later_edits:
            reason = "The version also has the edits that were made during the job, which were not measured."
            return Verdict(status=VerdictStatus.INCONCLUSIVE, reason=reason)
        return combine_verdicts(verdicts)

    def _assess_replies(self) -> Iterator[Verdict]:
        share = self.distinct[1] if self.distinct else Proportion(0, 0)
        subject = "The share of new replies that are usable and distinct"
        yield assess_share(subject, share, 1, MAX_DEFECT_SHARE, bound="at least")

    def _assess_answers(self) -> Iterator[Verdict]:
        if len(self.rounds) < 2:
            return
        fit, target = self.rounds[-1], self.survey.answers.target_shares
        count = round((fit.samples or self.samples or 0) * (1 - fit.unusable)) or None
        if self.survey.given:
            verdicts = [
                assess_measurement(
                    f"The share of “{name}”",
                    share,
                    target[name],
                    ANSWER_TOLERANCE,
                    interval=compute_wilson_interval(round(share * count), count) if count else None,
                    sample_count=count,
                )
                for name, share in sorted(fit.shares.items(), key=lambda s: -abs(s[1] - target[s[0]]))
            ]
            yield combine_verdicts(verdicts, f"Every share is within {ANSWER_TOLERANCE:.0%} of its target.")
        distance, interval = min(fit.compute_distance(target), 1), None
        if count:  # sampling adds up to the expected distance of a sampler that is on target
            bias = sum(min(share, math.sqrt(share / count / (2 * math.pi))) for share in target.values())
            low, high = compute_wilson_interval(distance * count, count)
            interval = max(low - bias, 0), high
        subject = "The distance from the target"
        yield assess_measurement(
            subject, distance, 0, MAX_DISTANCE, interval=interval, sample_count=count, bound="at most"
        )
        if fit.unusable > MAX_UNUSABLE_SHARE:
            subject = "The share of declined or unusable replies"
            yield assess_measurement(subject, fit.unusable, 0, MAX_UNUSABLE_SHARE, bound="at most")
        if self.survey.is_partial:
            reason = f"The survey missed {self.survey.unseen_share:.0%} or more of the valid answers."
            yield Verdict(status=VerdictStatus.INCONCLUSIVE, reason=reason)
