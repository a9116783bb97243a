"""Calibrate to a user's own answers and shares, each of which must land within `ANSWER_TOLERANCE`."""

from collections.abc import Sequence

import numpy as np

from core.answers.answer_set import Answer
from core.calibration.closed_set import MIN_TARGET_RATIO, ClosedSetCalibrator
from core.calibration.estimators import MonteCarloEstimator
from core.calibration.mixture import MixtureProblem, fit_proportions
from core.calibration.report import ANSWER_TOLERANCE
from core.calibration.strata_pool import StratumKind, StratumOrigin
from core.prompt.model import Stratum
from core.prompt.proportional_fitting import Vector

MAX_SHORTFALL = ANSWER_TOLERANCE / 4  # of an answer's share; a larger one gets a clue
REFINEMENT_SHARE = 0.3  # of the remaining calls
FINAL_REFINEMENT_COUNT = 2
MAX_REFINEMENT_SAMPLES = 600
MAX_EVALUATION_SAMPLES = 10_000


class TargetCalibrator(ClosedSetCalibrator):
    """The target is complete, so no weight is reserved for unseen answers or traded for valid mass."""

    min_kl_gain = 0.002
    on_target_distance = 0.0  # each share has its own tolerance
    unseen_weight_range = (0.0, 0.0)

    def _solve_problem(self, problem: MixtureProblem) -> Vector:
        return fit_proportions(problem)

    def _find_underrepresented_answers(self) -> list[Answer]:
        target = np.array(list(self._survey.answers.target_shares.values()))
        p = self._weight_vector @ self._estimator.compute_matrix(list(self._weights))
        is_short = (target - p > MAX_SHORTFALL) | (p < MIN_TARGET_RATIO * target)
        indices = np.argsort(p - target, kind="stable")
        return [self._survey.candidates[index] for index in indices if is_short[index]]

    def _build_clue_strata(self, answers: Sequence[Answer]) -> dict[Stratum, StratumOrigin]:
        """Also try earlier clues under the other pinned options, which an answer may need to fill as well."""
        pool, names = self._pool, {answer.name for answer in answers}
        retries = {
            stratum: origin
            for earlier, origin in pool.origins.items()
            if origin.kind is StratumKind.CLUE and origin.target_answer in names
            for pins in [pool.get_pinned_options(earlier)]
            for stratum in pool.extend_base_strata([tuple(pair for pair in earlier if pair not in pins)])
        }
        return retries | super()._build_clue_strata(answers)


class SampledTargetCalibrator(TargetCalibrator):
    """Samples go to the strata in use instead of to each round's evaluation. The rest evaluate the result."""

    _estimator: MonteCarloEstimator
    min_kl_gain = -np.inf  # the estimated gain is mostly noise

    def _find_underrepresented_answers(self) -> list[Answer]:
        """Include each large share without a clue, because a few samples cannot show that it is on target."""
        target, attempt_counts = self._survey.answers.target_shares, self._clue_generator.attempt_counts
        large = [a for a in self._survey.candidates if target[a.name] >= ANSWER_TOLERANCE]
        unproven = [answer for answer in large if not attempt_counts[answer.name]]
        return list(dict.fromkeys([*super()._find_underrepresented_answers(), *unproven]))

    def _scale_budget(self) -> None:
        """Keep the limit, all of which goes to samples."""

    def _fit_round(self, title: str) -> float:
        loss = self._fit_weights()
        if not self._clue_generator.attempt_counts:
            return loss  # the clues will replace most of these strata
        # Unused clues are sampled too, or a stratum that merely has more samples would keep their weight.
        target, focus = self._survey.answers.target_shares, dict(self._weights)
        clues = [s for s in self._list_usable_strata() if self._pool.origins[s].kind is StratumKind.CLUE]
        for stratum, row in zip(clues, self._estimator.compute_observed_matrix(clues), strict=True):
            share = target[str(self._pool.origins[stratum].target_answer)]
            focus[stratum] = max(focus.get(stratum, 0), share * row.sum())
        return self._refine_weights(focus)

    def _refine_weights(self, focus: dict[Stratum, float]) -> float:
        sample_count = int(REFINEMENT_SHARE * self._planner.budget.remaining_calls)
        self._estimator.add_samples(focus, min(sample_count, MAX_REFINEMENT_SAMPLES))
        self._on_report(self._build_report())
        return self._fit_weights()

    def _fit_weights(self) -> float:
        """Select the strata by a lower confidence bound, and fit their weights to the point estimates."""
        strata = self._list_usable_strata()
        problem, errors = self._build_problem(strata), self._estimator.compute_standard_errors(strata)
        bounded = problem._replace(probabilities=problem.probabilities * (1 - errors[:, None]))
        selected = [s for s, weight in zip(strata, fit_proportions(bounded), strict=True) if weight > 1e-7]
        problem = self._build_problem(selected)
        weights = fit_proportions(problem)
        self._weights = {
            s: float(weight) for s, weight in zip(selected, weights, strict=True) if weight > 1e-7
        }
        return problem.compute_loss(weights)

    def _finish_fit(self) -> None:
        for _ in range(FINAL_REFINEMENT_COUNT):
            self._refine_weights(self._weights)
        estimator = self._estimator
        sample_count = estimator.evaluation_sample_count + self._planner.budget.remaining_calls // 2
        estimator.evaluation_sample_count = min(sample_count, MAX_EVALUATION_SAMPLES)
        estimator.evaluate_weights("Fitted to your shares", self._weights)
