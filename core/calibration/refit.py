"""Fit a calibration's measured strata again, to candidates that the user edited."""

from collections import defaultdict
from collections.abc import Callable

from core.answers.answer_set import Answer, AnswerSet
from core.answers.normalization import normalize_answer
from core.calibration.closed_set import ClosedSetCalibrator
from core.calibration.estimators import ConditionalEstimator
from core.calibration.pinned_targets import apply_pinned_shares, assign_pinned_options
from core.calibration.planner_client import PlannerClient
from core.calibration.report import Calibration, CalibrationRound
from core.calibration.strata_pool import StrataPool, StratumKind, StratumOrigin
from core.prompt.model import PromptSpec, Stratum


class RefitCalibrator(ClosedSetCalibrator):
    """Only an answer that `previous` lacks gets a clue, so striking out and merging measure nothing new."""

    unseen_weight_range = (0.0, 0.0)
    on_target_distance = 0.0  # an added answer gets its clue, however small its share
    first_round_title = "Fitted to your list"

    def __init__(
        self,
        pool: StrataPool,
        planner: PlannerClient,
        estimator: ConditionalEstimator,
        target: AnswerSet | None,
        on_report: Callable[[Calibration], None],
        previous: Calibration,
    ) -> None:
        super().__init__(pool, planner, estimator, target, on_report)
        self._previous = previous

    def _measure_initial_strata(self) -> None:
        pool, measured = self._pool, self._previous.measured
        pool.restore_strata({m.stratum: StratumOrigin(StratumKind(m.kind), m.target) for m in measured})
        self._estimator.restore_strata({m.stratum: m.replies for m in measured})
        self._score_target_answers(pool.origins)
        if pool.is_pinned:
            lists: dict[Stratum, list[str]] = defaultdict(list)
            for name, pins in self._previous.survey.pins.items():
                lists[pins].append(name)
            pool.pins_by_answer = assign_pinned_options(self._survey, lists, pool, self._estimator)
            self._survey = apply_pinned_shares(self._survey, pool)
        self._update_candidates()

    def _find_underrepresented_answers(self) -> list[Answer]:
        known_keys = self._previous.survey.answers.name_by_key
        answers = super()._find_underrepresented_answers()
        return [answer for answer in answers if normalize_answer(answer.name) not in known_keys]

    def _count_input_calls(self, input_prompt: PromptSpec) -> int:
        return 0

    def _evaluate_input(self, input_prompt: PromptSpec, fit_distance: float) -> CalibrationRound | None:
        """Return None, so that the fit is adopted: otherwise a struck-out answer could keep its clue."""
        return None
