"""Estimate Pr[answer | stratum], from a local model's probabilities or from pilot samples."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from core.answers.answer_set import AnswerSet
from core.answers.extraction import AnswerExtractor
from core.answers.outcome import Outcome
from core.backends.base import Backend, Messages
from core.calibration.call_budget import CallBudget
from core.calibration.report import CalibrationRound
from core.calibration.strata_pool import MAX_PROMPT_STRATA, StrataPool
from core.exact.conditional import ConditionalDistribution, ReplyLogProbabilities, compute_conditional
from core.exact.reply_probabilities import BUDGET_FOR_MANY_STRATA, BUDGET_FOR_ONE_ANSWER, ProbabilityTable
from core.exact.strata_selection import MAX_EXACT_STRATA
from core.hashing import compute_content_key
from core.metrics import compute_kl_divergence, compute_valid_only_kl
from core.prompt.distribution import StratumDistribution
from core.prompt.model import PromptSpec, Stratum
from core.prompt.proportional_fitting import Vector
from core.sampling.allocation import allocate_evenly
from core.sampling.attempts import SamplingConfig
from core.sampling.classification import PlannedCall, generate_attempts
from core.seeds import derive_seed

MIN_REPLY_PROBABILITY, MIN_TARGETED_REPLY_PROBABILITY = 0.004, 0.05  # a rarer reply is not validated
# Smoothing adds this many pseudo-samples to a stratum, of which this share is valid and meets its conditions.
PRIOR_SAMPLES, PRIOR_VALID_SHARE = 2.0, 0.6
PRECISE_PRIOR_SAMPLES = 0.5  # for a user's target, which the bias of more would miss
INPUT_BUDGET_SHARE = 0.25  # the most that the exact evaluation of the input may use
INPUT_TITLE = "Before calibration"

# Enumerates each prompt within a token budget, and scores its extractor's answers, if any. The string names
# the progress stage.
Loader = Callable[[int, Mapping[Messages, AnswerExtractor], str], ProbabilityTable]
Weights = Mapping[Stratum, float]


class MixtureEstimate(NamedTuple):
    probabilities: Vector  # [answer]
    unusable: float
    sample_count: int | None = None


class ConditionalEstimator(ABC):
    evaluation_sample_count = 0  # 0 if evaluation is exact, and needs no call
    calls_per_stratum = 1

    def __init__(self, pool: StrataPool, budget: CallBudget) -> None:
        self._pool, self._budget = pool, budget
        self._evaluations: list[tuple[str, int, Callable[[], MixtureEstimate]]] = []
        self.set_answers(AnswerSet(answers=()))

    def set_answers(self, answers: AnswerSet) -> None:
        """Set the columns of the probability matrix, and the target of the rounds."""
        self._answers, self.extractor = answers, AnswerExtractor(self._pool.prompt.request, answers)

    def evaluate_weights(self, title: str, weights: Weights) -> None:
        """Record a round. `title` seeds its samples, so rewording it changes the results."""
        self._evaluations.append((title, len(weights), self._prepare_evaluation(title, weights)))

    def build_rounds(self) -> list[CalibrationRound]:
        """Score every recorded round against the current answers, which grow during the survey."""
        return [self._build_round(title, size, estimate()) for title, size, estimate in self._evaluations]

    def _build_round(self, title: str, stratum_count: int, estimate: MixtureEstimate) -> CalibrationRound:
        compute_kl = compute_valid_only_kl if estimate.sample_count else compute_kl_divergence
        p = dict(zip(self._answers.names, estimate.probabilities.tolist(), strict=True))
        return CalibrationRound(
            title=title,
            strata=stratum_count,
            kl=compute_kl(self._answers.target_shares, p),
            valid=sum(p.values()),
            answers=p,
            unusable=estimate.unusable,
            samples=estimate.sample_count,
        )

    @abstractmethod
    def count_input_calls(self, prompt: PromptSpec) -> int:
        """Return the most calls that `evaluate_input` needs."""

    @abstractmethod
    def evaluate_input(self, prompt: PromptSpec, fit_distance: float) -> CalibrationRound:
        """Measure `prompt` precisely enough to compare it with a fit at `fit_distance` from the target."""

    @abstractmethod
    def compute_observed_matrix(self, strata: Sequence[Stratum]) -> Vector:
        """Return `compute_matrix` without smoothing."""

    @abstractmethod
    def measure_strata(self, strata: Sequence[Stratum], stage: str) -> None: ...

    @abstractmethod
    def score_answers(self, answers_by_stratum: Mapping[Stratum, AnswerSet]) -> None:
        """Compute these answers' probabilities under measured strata, however small, if the model allows."""

    @abstractmethod
    def restore_strata(self, reply_counts: Mapping[Stratum, Mapping[str, int]]) -> None:
        """Load the measurements of an earlier calibration, given its `get_reply_counts` by stratum."""

    def get_reply_counts(self, stratum: Stratum) -> dict[str, int]:
        return {}

    @abstractmethod
    def get_reply_probabilities(self, stratum: Stratum) -> dict[str, float]: ...

    @abstractmethod
    def get_replies(self, stratum: Stratum) -> list[str]:
        """Return the replies that are worth validating."""

    @abstractmethod
    def compute_matrix(self, strata: Sequence[Stratum]) -> Vector:
        """Return Pr[answer | stratum] with shape [stratum, answer]."""

    @abstractmethod
    def _prepare_evaluation(self, title: str, weights: Weights) -> Callable[[], MixtureEstimate]:
        """Return a function that computes Pr[answer] under `weights` for the current answers."""


class ExactEstimator(ConditionalEstimator):
    """Enumeration omits the rarest replies, so every probability is a lower bound."""

    def __init__(self, pool: StrataPool, budget: CallBudget, loader: Loader, temperature: float) -> None:
        super().__init__(pool, budget)
        self._load_probabilities, self._temperature = loader, temperature
        self._replies: dict[Stratum, ReplyLogProbabilities] = {}

    def set_answers(self, answers: AnswerSet) -> None:
        super().set_answers(answers)
        self._conditionals: dict[Stratum, ConditionalDistribution] = {}

    def measure_strata(self, strata: Sequence[Stratum], stage: str) -> None:
        prompts = {stratum: self._pool.build_messages(stratum) for stratum in strata}
        extractor = AnswerExtractor(self._pool.prompt.request)
        has_targets = any(self._pool.origins[s].target_answer for s in self._pool.origins.keys() & strata)
        token_budget = BUDGET_FOR_ONE_ANSWER if has_targets else BUDGET_FOR_MANY_STRATA
        table = self._load_probabilities(token_budget, dict.fromkeys(prompts.values(), extractor), stage)
        for stratum, messages in prompts.items():
            # Stored scores may come from a gold set, so only those that `score_answers` requests are used.
            self._replies[stratum] = ReplyLogProbabilities({}, table[messages][self._temperature].enumerated)

    def restore_strata(self, reply_counts: Mapping[Stratum, Mapping[str, int]]) -> None:
        self.measure_strata(list(reply_counts), "Loading the stored probabilities")

    def get_reply_probabilities(self, stratum: Stratum) -> dict[str, float]:
        return {text: math.exp(log_p) for text, log_p in self._replies[stratum].enumerated.items()}

    def score_answers(self, answers_by_stratum: Mapping[Stratum, AnswerSet]) -> None:
        prompts = {stratum: self._pool.build_messages(stratum) for stratum in answers_by_stratum}
        request = self._pool.prompt.request
        extractors = {prompts[s]: AnswerExtractor(request, answers_by_stratum[s]) for s in prompts}
        stage = "Scoring rare answers"
        table = self._load_probabilities(BUDGET_FOR_ONE_ANSWER, extractors, stage) if extractors else {}
        for stratum, messages in prompts.items():
            for text, log_p in table[messages][self._temperature].scored.items():
                if extractors[messages].extract_answer(text).valid:
                    self._replies[stratum].scored[text] = log_p
            self._conditionals.pop(stratum, None)

    def get_replies(self, stratum: Stratum) -> list[str]:
        is_targeted = self._pool.origins[stratum].target_answer
        threshold = math.log(MIN_TARGETED_REPLY_PROBABILITY if is_targeted else MIN_REPLY_PROBABILITY)
        return [text for text, log_p in self._replies[stratum].enumerated.items() if log_p > threshold]

    def compute_matrix(self, strata: Sequence[Stratum]) -> Vector:
        return np.exp([conditional.log_valid for conditional in self._list_conditionals(strata)])

    def compute_observed_matrix(self, strata: Sequence[Stratum]) -> Vector:
        return self.compute_matrix(strata)

    def count_input_calls(self, prompt: PromptSpec) -> int:
        stratum_count = len(self._select_input_strata(prompt))
        is_measured_anyway = stratum_count <= MAX_PROMPT_STRATA and not (
            prompt.fitted or self._pool.is_pinned
        )
        return 0 if is_measured_anyway else stratum_count

    def evaluate_input(self, prompt: PromptSpec, fit_distance: float) -> CalibrationRound:
        weights = self._select_input_strata(prompt)
        prompts = {stratum: prompt.build_messages(stratum) for stratum in weights}
        self._budget.used_calls += len({*prompts.values()} - {*map(self._pool.build_messages, self._replies)})
        # The answers are scored only if the unexplored mass could reverse the comparison.
        token_budget = BUDGET_FOR_ONE_ANSWER if prompt.fitted else BUDGET_FOR_MANY_STRATA
        for extractor in (AnswerExtractor(prompt.request), self.extractor):
            table = self._load_probabilities(
                token_budget, dict.fromkeys(prompts.values(), extractor), "Measuring the input"
            )
            conditionals = []
            for stratum, messages in prompts.items():
                stored = table[messages][self._temperature]
                replies = stored if extractor.answers else ReplyLogProbabilities({}, stored.enumerated)
                conditionals.append(self._compute_conditional(replies, stratum))
            result = self._build_round(INPUT_TITLE, len(weights), _mix_conditionals(weights, conditionals))
            unexplored = sum(w * c.unexplored for w, c in zip(weights.values(), conditionals, strict=True))
            distance = result.compute_distance(self._answers.target_shares)
            if distance - unexplored / max(1 - result.unusable, 1e-9) > fit_distance:
                break
        return result

    def _select_input_strata(self, prompt: PromptSpec) -> Weights:
        """Return all strata with their weights, or an even sample if the budget is too small."""
        distribution, limit = StratumDistribution(prompt), int(INPUT_BUDGET_SHARE * self._budget.max_calls)
        if distribution.count_strata() <= limit:
            return distribution.enumerate_strata()
        draws = Counter(itertools.islice(allocate_evenly(distribution, seed=0), min(limit, MAX_EXACT_STRATA)))
        return {stratum: count / draws.total() for stratum, count in draws.items()}

    def _compute_conditional(
        self, replies: ReplyLogProbabilities, stratum: Stratum
    ) -> ConditionalDistribution:
        prompt = self._pool.prompt
        return compute_conditional(replies, prompt.get_decline_reply(stratum), self.extractor, prompt.request)

    def _list_conditionals(self, strata: Collection[Stratum]) -> list[ConditionalDistribution]:
        for stratum in set(strata) - self._conditionals.keys():
            self._conditionals[stratum] = self._compute_conditional(self._replies[stratum], stratum)
        return [self._conditionals[stratum] for stratum in strata]

    def _prepare_evaluation(self, title: str, weights: Weights) -> Callable[[], MixtureEstimate]:
        return lambda: _mix_conditionals(weights, self._list_conditionals(weights))


def _mix_conditionals(weights: Weights, conditionals: Sequence[ConditionalDistribution]) -> MixtureEstimate:
    vector = np.array(list(weights.values()))
    unusable = float(vector @ [conditional.declined + conditional.empty for conditional in conditionals])
    return MixtureEstimate(vector @ np.exp([conditional.log_valid for conditional in conditionals]), unusable)


class MonteCarloEstimator(ConditionalEstimator):
    """Each round is scored on new samples, which only later fits see. Strata in use get the most samples."""

    def __init__(
        self,
        pool: StrataPool,
        budget: CallBudget,
        backend: Backend,
        config: SamplingConfig,
        is_precise: bool = False,
        calls_per_stratum: int | None = None,
    ) -> None:
        super().__init__(pool, budget)
        self._backend, self._config = backend, config
        self._prior_samples = PRECISE_PRIOR_SAMPLES if is_precise else PRIOR_SAMPLES
        self.calls_per_stratum = calls_per_stratum or max(2, budget.max_calls // 250)
        self.evaluation_sample_count = max(20, budget.max_calls // 12)
        self._reply_counts: dict[Stratum, Counter[str]] = defaultdict(Counter)  # "" counts non-answers

    def measure_strata(self, strata: Sequence[Stratum], stage: str) -> None:
        self._sample_strata((stratum for stratum in strata for _ in range(self.calls_per_stratum)), stage)

    def score_answers(self, answers_by_stratum: Mapping[Stratum, AnswerSet]) -> None:
        """Do nothing: smoothing gives unobserved answers their probability."""

    def restore_strata(self, reply_counts: Mapping[Stratum, Mapping[str, int]]) -> None:
        self._reply_counts |= {stratum: Counter(counts) for stratum, counts in reply_counts.items()}

    def get_reply_counts(self, stratum: Stratum) -> dict[str, int]:
        return dict(sorted(self._reply_counts[stratum].items()))

    def get_reply_probabilities(self, stratum: Stratum) -> dict[str, float]:
        total = self._reply_counts[stratum].total()
        return {text: count / total for text, count in self.get_reply_counts(stratum).items()}

    def get_replies(self, stratum: Stratum) -> list[str]:
        return sorted(filter(None, self._reply_counts[stratum]))

    def compute_matrix(self, strata: Sequence[Stratum]) -> Vector:
        pool, names = self._pool, self._answers.names
        counts = np.array([self._count_valid_answers(self._reply_counts[stratum]) for stratum in strata])
        popularity = counts.sum(axis=0) + 0.5
        initials = np.array([pool.get_initial(name) or "" for name in names])
        for row, stratum in zip(counts, strata, strict=True):
            letter = dict(stratum).get(pool.letter_facet_id)
            prior = popularity * (initials == letter if letter else 1)
            if pinned := pool.get_pinned_options(stratum):
                prior *= [pool.pins_by_answer.get(name, pinned) == pinned for name in names]
            prior /= prior.sum() or 1
            target_name = pool.origins[stratum].target_answer
            if target_name and (target := self.extractor.extract_answer(target_name)).valid:
                prior = 0.3 * prior + 0.7 * (np.array(names) == target.answer)
            row += self._prior_samples * PRIOR_VALID_SHARE * prior
            row /= self._reply_counts[stratum].total() + self._prior_samples
        return counts

    def compute_observed_matrix(self, strata: Sequence[Stratum]) -> Vector:
        counts = (self._reply_counts[stratum] for stratum in strata)
        return np.array([self._count_valid_answers(replies) / (replies.total() or 1) for replies in counts])

    def compute_standard_errors(self, strata: Sequence[Stratum]) -> Vector:
        """Return the Euclidean norm of the standard errors in each stratum's row of `compute_matrix`."""
        matrix = self.compute_matrix(strata)
        sample_counts = np.array([self._reply_counts[stratum].total() for stratum in strata])
        errors: Vector = np.sqrt((matrix * (1 - matrix)).sum(axis=1) / (sample_counts + 1))
        return errors

    def add_samples(self, weights: Weights, sample_count: int) -> None:
        """Sample the measured strata in proportion to `weights`, to refine their estimates."""
        quotas = np.cumsum(list(weights.values())) / sum(weights.values()) * sample_count
        strata = list(weights)
        self._budget.used_calls += sample_count
        indices = np.searchsorted(quotas, np.arange(sample_count) + 0.5)
        self._sample_strata((strata[index] for index in indices), "Measuring the strata in use")

    def count_input_calls(self, prompt: PromptSpec) -> int:
        return self.evaluation_sample_count

    def evaluate_input(self, prompt: PromptSpec, fit_distance: float) -> CalibrationRound:
        """Use as many samples as for the last round, because the distance depends on their number."""
        distribution, count = StratumDistribution(prompt), self.evaluation_sample_count
        strata = allocate_evenly(distribution, derive_seed(self._config.seed, INPUT_TITLE))
        calls = [
            PlannedCall(f"input/{index}", stratum, prompt.build_messages(stratum))
            for index, stratum in enumerate(itertools.islice(strata, count))
        ]
        self._budget.used_calls += count
        reply_counts = Counter(text for _, text in self._send_calls(calls, "Measuring the input"))
        return self._build_round(INPUT_TITLE, distribution.count_strata(), self._count_replies(reply_counts))

    def _prepare_evaluation(self, title: str, weights: Weights) -> Callable[[], MixtureEstimate]:
        self._budget.used_calls += self.evaluation_sample_count
        strata: Iterable[Stratum] = itertools.repeat(())
        if any(weights):
            prompt = self._pool.build_prompt(weights, dict.fromkeys(weights, ""))
            strata = allocate_evenly(StratumDistribution(prompt), derive_seed(self._config.seed, title))
        stage = f"Checking on fresh samples: {title.lower()}"
        reply_counts = self._sample_strata(itertools.islice(strata, self.evaluation_sample_count), stage)
        return lambda: self._count_replies(reply_counts)

    def _count_replies(self, reply_counts: Counter[str]) -> MixtureEstimate:
        total = reply_counts.total()
        return MixtureEstimate(
            self._count_valid_answers(reply_counts) / total, reply_counts[""] / total, total
        )

    def _sample_strata(self, strata: Iterable[Stratum], stage: str) -> Counter[str]:
        """Sample one reply per element of `strata`, and return the counts of the new replies."""
        pending_counts: Counter[Stratum] = Counter()
        calls = []
        for stratum in strata:
            messages = self._pool.build_messages(stratum)
            index = self._reply_counts[stratum].total() + pending_counts[stratum]
            calls.append(PlannedCall(f"{compute_content_key(messages, stratum)}/{index}", stratum, messages))
            pending_counts[stratum] += 1
        replies = self._send_calls(calls, stage)
        for stratum, text in replies:
            self._reply_counts[stratum][text] += 1
        return Counter(text for _, text in replies)

    def _send_calls(self, calls: Sequence[PlannedCall], stage: str) -> list[tuple[Stratum, str]]:
        """Return each reply's stratum and text, which is empty for a non-answer."""
        self._budget.monitor.set_stage(stage, 0, len(calls))
        replies = []
        for attempt in generate_attempts(self._backend, self._config, calls):
            replies.append((attempt.stratum, attempt.text if attempt.outcome is Outcome.ANSWER else ""))
            self._budget.monitor.set_completed(len(replies))
        return replies

    def _count_valid_answers(self, reply_counts: Mapping[str, int]) -> Vector:
        counts = dict.fromkeys(self._answers.names, 0)
        for text, count in reply_counts.items():
            if text and (extracted := self.extractor.extract_answer(text)).valid:
                counts[extracted.answer] += count
        return np.array(list(counts.values()), float)
