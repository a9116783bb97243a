"""Calibrate a request that has a closed set of short answers: survey, measure, fit, refine."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from core.answers.answer_set import Answer, AnswerSet
from core.answers.non_answers import is_declined
from core.calibration.clues import CLUE_TEMPLATES, ClueGenerator, mentions_answer
from core.calibration.estimators import ConditionalEstimator
from core.calibration.first_letter import find_common_word, rank_initials
from core.calibration.mixture import MixtureProblem, fit_mixture
from core.calibration.pinned_targets import apply_pinned_shares, assign_pinned_options, compute_pin_agreement
from core.calibration.planner_client import PlannerClient
from core.calibration.reasons import compute_single_answer_weight, explain_strata
from core.calibration.report import ON_TARGET_DISTANCE, Calibration, CalibrationRound, MeasuredStratum, Survey
from core.calibration.sensitive_facets import SENSITIVE_SHARE_CALLS
from core.calibration.strata_pool import StrataPool, StratumKind, StratumOrigin
from core.calibration.survey import Surveyor
from core.errors import CalibrationError
from core.limits import MAX_OPTIONS
from core.prompt.model import PromptSpec, Stratum
from core.prompt.proportional_fitting import Vector

MIN_UNSEEN_FOR_LETTER_LISTS = 0.25
CLUES_PER_CANDIDATE = 2  # that the default budget allows for
MAX_CLUE_ROUNDS = 4
MIN_TARGET_RATIO = 0.7  # an answer below this share of its target is underrepresented
MAX_EXCESS_INVALID_RATE = 0.15  # of the strata that supply an answer, above the baseline's rate
MAX_VALID_MASS_LOSS = 0.02  # relative to the baseline
MIN_VALID_MASS = 0.05  # in the best stratum; below it, the model cannot be calibrated
DISTANCE_ROUNDING_ERROR = 1e-6


class ClosedSetCalibrator:
    """Fit to a uniform distribution over the survey's candidates. Subclasses fit to a user's target."""

    min_kl_gain = 0.02  # nats per round
    on_target_distance = ON_TARGET_DISTANCE
    first_round_title = "First letters"
    unseen_weight_range = (0.02, 0.4)  # bounds on the weight reserved for unseen answers

    def __init__(
        self,
        pool: StrataPool,
        planner: PlannerClient,
        estimator: ConditionalEstimator,
        target: AnswerSet | None,
        on_report: Callable[[Calibration], None],
    ) -> None:
        self._pool, self._planner, self._estimator, self._on_report = pool, planner, estimator, on_report
        self._surveyor = None if target else Surveyor(planner, pool.prompt.request)
        self._survey = Survey(candidates=target.answers, given=True) if target else Survey()
        pool.common_word = find_common_word(self._survey.answers.names)
        self._clue_generator = ClueGenerator(planner, pool.prompt.request)
        self._weights: dict[Stratum, float] = {}
        self._answer_lists: dict[Stratum, list[str]] = {}

    @property
    def _weight_vector(self) -> Vector:
        return np.array(list(self._weights.values()))

    @property
    def _baseline_valid_mass(self) -> float:
        return float(self._estimator.compute_matrix([()]).sum())

    def fit_prompt(self, input_prompt: PromptSpec) -> tuple[PromptSpec, Calibration]:
        """Return the fitted prompt, or `input_prompt` if that is closer to the target."""
        budget, sample_count = self._planner.budget, self._estimator.evaluation_sample_count
        # To evaluate the baseline, the last fit and the input.
        budget.withheld_calls += 2 * sample_count + self._count_input_calls(input_prompt)
        self._measure_initial_strata()
        if self._survey.is_partial:
            budget.withheld_calls += SENSITIVE_SHARE_CALLS
        self._scale_budget()
        # Never reword the round titles: they seed the evaluation samples.
        self._estimator.evaluate_weights("Temperature only", {(): 1.0})
        budget.withheld_calls -= sample_count
        self._fit_round(self.first_round_title)
        stop_reason = self._refine_with_clues()
        self._finish_fit()
        self._require_valid_replies()

        report, target = self._build_report().replace(notes=[stop_reason]), self._survey.answers.target_shares
        distance = report.rounds[-1].compute_distance(target)
        input_round = self._evaluate_input(input_prompt, distance)
        report = report.replace(input_round=input_round, calls=budget.used_calls)
        if input_round and input_round.compute_distance(target) < distance - DISTANCE_ROUNDING_ERROR:
            if input_prompt.get_active_facets():
                return input_prompt, report.replace(adopted=False)
            self._weights = {(): 1.0}
            report = report.replace(rounds=(*report.rounds, input_round.replace(title="The plain request")))

        pool, estimator, weights = self._pool, self._estimator, self._weights
        origins, matrix = [pool.origins[s] for s in weights], estimator.compute_matrix(list(weights))
        measured = [
            MeasuredStratum(stratum=s, kind=kind, target=name, replies=estimator.get_reply_counts(s))
            for s, (kind, name) in pool.origins.items()
        ]
        return self._build_prompt(), report.replace(
            single_weight=compute_single_answer_weight(origins, self._weight_vector, matrix),
            agreement=compute_pin_agreement(weights, self._survey, pool, estimator),
            agreement_samples=0 if pool.is_pinned and not self._survey.pinned else report.rounds[-1].samples,
            measured=measured,
        )

    def _build_prompt(self) -> PromptSpec:
        strata = list(self._weights)
        joint = self._weight_vector[:, None] * self._estimator.compute_matrix(strata)
        reasons = explain_strata([self._pool.origins[s] for s in strata], joint, self._survey.answers.names)
        return self._pool.build_prompt(self._weights, dict(zip(strata, reasons, strict=True)))

    def _count_input_calls(self, input_prompt: PromptSpec) -> int:
        return self._estimator.count_input_calls(input_prompt)

    def _evaluate_input(self, input_prompt: PromptSpec, fit_distance: float) -> CalibrationRound | None:
        return self._estimator.evaluate_input(input_prompt, fit_distance)

    def _scale_budget(self) -> None:
        estimator = self._estimator
        clue_calls = CLUES_PER_CANDIDATE * len(self._survey.candidates) * (1 + estimator.calls_per_stratum)
        self._planner.budget.scale_limit(clue_calls + MAX_CLUE_ROUNDS * estimator.evaluation_sample_count)

    def _compute_distance(self) -> float:
        """Return the total variation from the target per attempt, by the measured strata."""
        p = self._weight_vector @ self._estimator.compute_matrix(list(self._weights))
        return float((np.array(list(self._survey.answers.target_shares.values())) - p).clip(0).sum())

    def _finish_fit(self) -> None:
        """Do nothing, because every round is already evaluated."""

    def _require_valid_replies(self) -> None:
        strata = [stratum for stratum in self._pool.origins if stratum] or [()]
        if self._estimator.compute_observed_matrix(strata).sum(axis=1).max() < MIN_VALID_MASS:
            raise CalibrationError(
                "Under every condition, the sampled model declined, refused or gave none of the answers, so "
                "no version was saved. Inspect a few samples on Compare, or choose another model."
            )

    def _measure_initial_strata(self) -> None:
        """Run the survey, and measure the prompt's strata and the letters."""
        pool, planner, surveyor, estimator = self._pool, self._planner, self._surveyor, self._estimator
        prompt_strata = pool.list_prompt_strata()
        if surveyor:
            surveyed = [*pool.pinned_shares, *pool.get_zero_weight_options()] if pool.is_pinned else []
            lists = surveyor.list_answers(map(pool.get_conditions, surveyed))
            self._answer_lists = dict(zip(surveyed, lists, strict=False))
        origins = dict.fromkeys([(), *pool.base_strata], StratumOrigin(StratumKind.BASE))
        # Every base stratum must be measured, or a pinned share would have no stratum.
        min_share = (len(origins) + 0.5) * estimator.calls_per_stratum / planner.budget.remaining_calls
        origins |= {s: StratumOrigin(StratumKind.PROPERTY) for s in prompt_strata if s not in origins}
        self._measure_strata(origins, "Measuring the strata", max(0.4, min_share))
        replies = (reply for stratum in pool.origins for reply in estimator.get_replies(stratum))
        if estimator.evaluation_sample_count and all(map(is_declined, replies)):
            raise CalibrationError(
                "Every reply of the sampled model was refused, declined, cut off, empty or failed, so no "
                "version was saved. Inspect a few samples on Compare, or choose another model."
            )

        names = (
            surveyor.select_accepted(list(surveyor.observed_counts))
            if surveyor
            else self._survey.answers.names
        )
        pool.common_word = surveyor.common_word if surveyor else pool.common_word
        initials = rank_initials(names, pool.common_word)
        if not surveyor or surveyor.has_whole_list:
            initials = self._filter_initials(initials, names)
        letters = pool.extend_base_strata(map(pool.add_letter_option, initials))
        if pool.is_pinned:  # most combinations are empty, so those with a listed answer are measured first
            listed = {
                (pins, pool.get_initial(a)) for pins, answers in self._answer_lists.items() for a in answers
            }
            keys = {s: (pool.get_pinned_options(s), dict(s).get(pool.letter_facet_id)) for s in letters}
            letters.sort(key=lambda stratum: keys[stratum] not in listed)
        origins = dict.fromkeys(letters, StratumOrigin(StratumKind.LETTER))
        self._add_strata(origins, "Measuring first letters", 0.4)
        if surveyor and not surveyor.has_whole_list and self._survey.unseen >= MIN_UNSEEN_FOR_LETTER_LISTS:
            surveyor.list_answers_by_initial(self._filter_initials(initials, self._survey.answers.names))
            self._update_candidates()

    def _refine_with_clues(self) -> str:
        """Add clue strata and refit, round by round. Return the stop reason."""
        for round_number in range(1, MAX_CLUE_ROUNDS + 1):
            if self._compute_distance() <= self.on_target_distance:
                return "It stopped as the fit was on target."
            if not (answers := self._find_underrepresented_answers()):
                return "It stopped as no answer was starved."
            if len(self._pool.clues) >= MAX_OPTIONS:
                return f"It stopped at {MAX_OPTIONS} clues, the most that a facet holds."
            if not self._add_strata(self._build_clue_strata(answers), "Measuring clues", 1.0):
                if self._planner.budget.remaining_calls < 2 * (1 + self._estimator.calls_per_stratum):
                    return "It stopped as the budget ran out."
                return "It stopped as the planner wrote no new clue that names no answer."
            previous_loss = self._build_problem(list(self._weights)).compute_loss(self._weight_vector)
            gain = previous_loss - self._fit_round(f"Clues, round {round_number}")
            if gain < self.min_kl_gain and round_number >= len(CLUE_TEMPLATES):  # each has had its turn
                return "It stopped as the last round gained almost nothing."
        return f"It stopped after {MAX_CLUE_ROUNDS} rounds of clues."

    def _filter_initials(self, initials: Iterable[str], names: Iterable[str]) -> list[str]:
        candidate_initials = set(map(self._pool.get_initial, names))
        return [initial for initial in initials if initial in candidate_initials]

    def _measure_strata(self, origins: Mapping[Stratum, StratumOrigin], stage: str, share: float) -> bool:
        """Add the strata that fit in `share` of the remaining budget to the pool. Return whether any did."""
        strata = self._planner.budget.reserve_calls(origins, share, self._estimator.calls_per_stratum)
        self._pool.origins |= {stratum: origins[stratum] for stratum in strata}
        self._estimator.measure_strata(strata, stage)
        self._record_replies(strata)
        self._score_target_answers(strata)
        return bool(strata)

    def _score_target_answers(self, strata: Iterable[Stratum]) -> None:
        """A long name can exceed the enumeration's token budget."""
        targets = {s: name for s in strata if (name := self._pool.origins[s].target_answer)}
        self._estimator.score_answers({s: AnswerSet(answers=(Answer(name=n),)) for s, n in targets.items()})

    def _add_strata(self, origins: Mapping[Stratum, StratumOrigin], stage: str, share: float) -> bool:
        """Measure the strata, then validate any new answers among their replies."""
        has_new_strata = self._measure_strata(origins, stage, share)
        self._update_candidates()
        return has_new_strata

    def _record_replies(self, strata: Iterable[Stratum]) -> None:
        if self._surveyor:
            for stratum in strata:
                is_targeted = bool(self._pool.origins[stratum].target_answer)
                self._surveyor.record_replies(self._estimator.get_replies(stratum), is_targeted)

    def _update_candidates(self) -> None:
        if self._surveyor:
            survey, pool = self._surveyor.update_survey(), self._pool
            if pool.is_pinned:
                pool.pins_by_answer = assign_pinned_options(survey, self._answer_lists, pool, self._estimator)
                survey = apply_pinned_shares(survey, pool)
            if len(survey.candidates) < 2:
                raise CalibrationError(
                    f"Calibration needs at least 2 candidates, but {self._planner.backend.info.name} listed "
                    f"and accepted {len(survey.candidates)}. Give your own answers, or a stronger planner."
                )
            self._survey = survey
        self._estimator.set_answers(self._survey.answers)
        self._on_report(self._build_report(has_interim=True))

    def _list_usable_strata(self) -> list[Stratum]:
        """Exclude strata with a condition that mentions an answer, unless a pin or override requires it."""
        pool, answers, request = self._pool, self._survey.answers, self._pool.prompt.request
        required = {pair for stratum in pool.base_strata for pair in stratum}
        is_revealing = cache(lambda pair: mentions_answer(pool.get_condition(*pair), answers, request))
        return [
            stratum
            for stratum in pool.origins
            if pool.get_group(stratum) in pool.group_shares
            and not any(is_revealing(p) for p in set(stratum) - required if p[0] != pool.letter_facet_id)
        ]

    def _find_covering_strata(self, strata: Sequence[Stratum]) -> dict[Stratum, list[Answer]]:
        """Group the candidates by their letter strata, or else by the base strata."""
        letters = [stratum for stratum in strata if self._pool.origins[stratum].kind is StratumKind.LETTER]
        covered_answers = defaultdict(list)
        for answer in self._survey.candidates:
            pair = (self._pool.letter_facet_id, self._pool.get_initial(answer.name))
            for stratum in [letter for letter in letters if pair in letter] or self._pool.base_strata:
                covered_answers[stratum].append(answer)
        return covered_answers

    def _score_missing_answers(self, strata: Sequence[Stratum]) -> None:
        """Score the candidates that their covering strata did not enumerate, and all under the baseline."""
        missing = {}
        for stratum, answers in self._find_covering_strata(strata).items():
            p = dict(zip(self._survey.candidates, self._estimator.compute_matrix([stratum])[0], strict=True))
            if unscored := tuple(Answer(name=answer.name) for answer in answers if not p[answer]):
                missing[stratum] = AnswerSet(answers=unscored)
        self._estimator.score_answers(missing | {(): self._survey.answers})

    def _build_problem(self, strata: Sequence[Stratum]) -> MixtureProblem:
        pool, matrix = self._pool, self._estimator.compute_matrix(strata)
        groups = np.array([list(pool.group_shares).index(pool.get_group(stratum)) for stratum in strata])
        shares = np.array(list(pool.group_shares.values()))
        # Unseen answers are likeliest in strata that cover many candidates and have a high valid mass.
        covered = self._find_covering_strata(strata)
        scores = np.array([len(covered.get(s, ())) for s in strata]) * (matrix.sum(axis=1) ** 2 + 0.01)
        reserved = float(np.clip(self._survey.unseen_share, *self.unseen_weight_range))
        min_weights = reserved * shares[groups] * scores / np.bincount(groups, scores).clip(1e-12)[groups]
        target = np.array(list(self._survey.answers.target_shares.values()))
        return MixtureProblem(matrix, target, groups, shares, min_weights)

    def _solve_problem(self, problem: MixtureProblem) -> Vector:
        return fit_mixture(problem, self._baseline_valid_mass - MAX_VALID_MASS_LOSS)

    def _fit_weights(self) -> float:
        """Fit the weights of all usable strata, and return the loss."""
        strata = self._list_usable_strata()
        self._score_missing_answers(strata)
        problem = self._build_problem(strata)
        weights = self._solve_problem(problem)
        self._weights = {s: float(weight) for s, weight in zip(strata, weights, strict=True) if weight > 1e-7}
        return problem.compute_loss(weights)

    def _fit_round(self, title: str) -> float:
        """Fit and evaluate the weights, and return the loss."""
        loss = self._fit_weights()
        self._estimator.evaluate_weights(title, self._weights)
        if self._estimator.evaluation_sample_count:  # the evaluation samples may contain new answers
            self._record_replies(self._weights)
        self._on_report(self._build_report(has_interim=True))
        return loss

    def _find_underrepresented_answers(self) -> list[Answer]:
        """Return the answers that are too rare or come from strata with many invalid replies, worst first."""
        matrix, target, *_ = self._build_problem(list(self._weights))
        joint = self._weight_vector[:, None] * matrix
        p = joint.sum(axis=0)
        excess_invalid = (1 - matrix.sum(axis=1)) @ joint / p.clip(1e-12) - (1 - self._baseline_valid_mass)
        target_ratios = p / target / max(p.sum(), 1e-12)
        is_underrepresented = (target_ratios < MIN_TARGET_RATIO) | (excess_invalid > MAX_EXCESS_INVALID_RATE)
        indices = np.argsort(target_ratios * (1 - excess_invalid), kind="stable")
        return [self._survey.candidates[index] for index in indices if is_underrepresented[index]]

    def _find_likeliest_strata(self, strata: Sequence[Stratum]) -> dict[Answer, tuple[Stratum, float]]:
        """Map each candidate to the stratum that maximizes Pr[candidate | stratum], and to that maximum."""
        columns = zip(self._survey.candidates, self._estimator.compute_matrix(strata).T, strict=True)
        return {answer: (strata[column.argmax()], column.max()) for answer, column in columns}

    def _build_clue_strata(self, answers: Sequence[Answer]) -> dict[Stratum, StratumOrigin]:
        """Join each clue to its answer's letter. That can mislead, so retries are also used alone."""
        pool, retried_names = self._pool, set(self._clue_generator.attempt_counts)
        affordable_count = self._planner.budget.remaining_calls // (1 + self._estimator.calls_per_stratum)
        answers = answers[: min(MAX_OPTIONS - len(pool.clues), affordable_count)]
        existing_clues = {*pool.clues, *pool.existing_clues}
        clues = self._clue_generator.generate_clues(answers, self._survey.answers, existing_clues)
        likeliest = self._find_likeliest_strata(self._list_usable_strata())
        origins: dict[Stratum, StratumOrigin] = {}
        for answer, clue in clues.items():
            letter = pool.add_letter_option(pool.get_initial(answer.name))
            pins = pool.pins_by_answer.get(answer.name) or pool.get_pinned_options(likeliest[answer][0])
            base = pins + pool.add_clue_option(clue)
            extensions = [base + letter, base] if answer.name in retried_names else [base + letter]
            for stratum in pool.extend_base_strata(extensions):
                origins.setdefault(stratum, StratumOrigin(StratumKind.CLUE, answer.name))
        return origins

    def _build_report(self, has_interim: bool = False) -> Calibration:
        rounds, calls = tuple(self._estimator.build_rounds()), self._planner.budget.used_calls
        sample_count = rounds[0].samples if rounds else None
        interim = self._build_prompt() if has_interim and self._weights else None
        return Calibration(
            survey=self._survey, rounds=rounds, samples=sample_count, calls=calls, interim=interim
        )
