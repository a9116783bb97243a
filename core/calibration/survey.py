"""Find a request's valid answers with no gold set: collect them from lists and replies, validate, merge."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice

from core.answers.candidate_listing import (
    ListFormat,
    deduplicate_answers,
    parse_list_reply,
    render_list_request,
)
from core.answers.extraction import SHORT_ANSWER_WORDS, AnswerExtractor
from core.answers.non_answers import is_declined
from core.answers.normalization import normalize_answer, normalize_words
from core.calibration.answer_validation import AnswerValidator
from core.calibration.candidate_checks import ANCHOR_COUNT, SUSPECT_COUNT, CandidateChecker, Probes
from core.calibration.first_letter import find_common_word, format_initial_condition, get_initial
from core.calibration.planner_client import PlannerClient
from core.calibration.report import Survey
from core.calibration.spellings import SpellingMerger

# A small model's verdicts have false positives and false negatives, so the lists count as evidence too:
# accept if odds(correct) × (1 + lists containing the answer) ^ LIST_SUPPORT_EXPONENT ≥ MIN_ACCEPTANCE_ODDS.
MIN_ACCEPTANCE_ODDS, LIST_SUPPORT_EXPONENT = 19, 4
MAX_LIST_SUPPORT = 6  # pins produce many lists, which are identical if the model ignores their conditions
MAX_DISPUTED_SHARE, MAX_DISPUTED_COUNT = 0.2, 2  # of answers in one list only; either shows a whole list
MIN_UNDOUBTED_PROBABILITY = 0.5
LISTED_QUANTILE = 0.1
MAX_CANDIDATE_CHARACTERS = 100
NON_ANSWERS = {"none", "invalid", "n/a", "n a", "no answer", "unknown"}


class Surveyor:
    def __init__(self, planner: PlannerClient, request: str) -> None:
        self._planner, self._request = planner, request
        self._validator, self._extractor = AnswerValidator(planner, request), AnswerExtractor(request)
        self._checker = CandidateChecker(planner, request, self._validator)
        self._list_tokens, self._letter_list_tokens = (340, 36) if planner.backend.info.slow else (2000, 400)
        self.listed_answers: list[str] = []  # of the unconditional lists; those in both come first
        self.common_word = ""
        self._agreed_keys: set[str] = set()  # in both unconditional lists
        self._reply_spellings: dict[str, str] = {}  # by normalized answer
        self._list_counts: Counter[str] = Counter()
        self._reply_counts: Counter[str] = Counter()
        self._support: Counter[str] = Counter()  # excludes the per-letter lists, which contain many guesses
        self._validity: dict[str, float] = {}
        self._listed_keys: list[set[str]] = []  # per list

    @property
    def observed_counts(self) -> Counter[str]:
        return self._list_counts + self._reply_counts

    @property
    def has_whole_list(self) -> bool:
        """Whether the two unconditional lists agree, apart from the answers that the check rejected."""
        listed = [a for a in self.listed_answers if not self.is_checked(a) or self._is_accepted(a)]
        agreed_count = sum(normalize_answer(answer) in self._agreed_keys for answer in listed)
        max_disputed_count = max(MAX_DISPUTED_SHARE * len(listed), MAX_DISPUTED_COUNT)
        return agreed_count > MAX_DISPUTED_COUNT and len(listed) - agreed_count <= max_disputed_count

    def get_spelling(self, answer: str) -> str:
        """Return the sampler's spelling of `answer`, if a list had it in lower case."""
        return self._reply_spellings.get(normalize_answer(answer), answer) if answer.islower() else answer

    def is_checked(self, answer: str) -> bool:
        return answer in self._validity

    def get_initial(self, answer: str) -> str | None:
        return get_initial(answer, self.common_word)

    def get_short_key(self, answer: str) -> str:
        return normalize_answer(answer).removeprefix(f"{self.common_word} ")

    def list_answers(self, condition_sets: Iterable[Sequence[str]]) -> list[list[str]]:
        """Generate two unconditional lists, and return one list per condition set within the budget."""
        text, *conditional_texts = (self._render_request(conditions) for conditions in ((), *condition_sets))
        # The two orders are truncated at different answers.
        texts = [text, f"{text} Keep them in alphabetical order.", *conditional_texts]
        lists = self._generate_lists(texts, self._list_tokens, "Listing answers")
        for answers in lists:
            self._list_counts.update(answers)
            self._support.update(answers)
            self._listed_keys.append(set(map(normalize_answer, answers)))
        first_keys, second_keys = self._listed_keys[:2]
        agreed_keys = self._agreed_keys = first_keys & second_keys
        listed = deduplicate_answers(*lists[:2])
        self.listed_answers = sorted(listed, key=lambda answer: normalize_answer(answer) not in agreed_keys)
        self.common_word = find_common_word(listed)
        return lists[2:]

    def list_answers_by_initial(self, initials: Sequence[str]) -> None:
        texts = [self._render_request([format_initial_condition(initial)]) for initial in initials]
        lists = self._generate_lists(texts, self._letter_list_tokens, "Listing by first letter")
        for initial, answers in zip(initials, lists, strict=False):
            self._list_counts.update(answer for answer in answers if self.get_initial(answer) == initial)

    def record_replies(self, replies: Iterable[str], is_targeted: bool) -> None:
        """Count one stratum's replies. A targeted stratum is no independent evidence for a listed answer."""
        answers = self._extract_answers(replies := list(replies))
        for spelling in (
            self._extractor.extract_row_answer(reply, self._request) for reply in replies if reply
        ):
            self._reply_spellings.setdefault(normalize_answer(spelling), spelling)
        self._reply_counts.update(a for a in answers if not (is_targeted and a in self._list_counts))

    def select_accepted(self, answers: Sequence[str]) -> list[str]:
        """Check those of `answers` that are new, in order, and return the accepted ones."""
        if not self._checker.description:
            self._checker.select_checks(self._select_probes(), self._extract_answers)
        unchecked = [a for a in dict.fromkeys(answers) if a not in self._validity and _is_plausible(a)]
        self._validity |= self._checker.estimate_validity(unchecked)
        accepted = list(filter(self._is_accepted, self._validity))
        self.common_word = find_common_word(accepted) or self.common_word
        # The check can reject "Ontario" as a city, and accept "Lake Ontario".
        short_keys = set(map(self.get_short_key, accepted)) if self.common_word else set()
        return [a for a in answers if self._is_accepted(a) or normalize_answer(a) in short_keys]

    def update_survey(self) -> Survey:
        """Validate the new answers, most frequent first, and merge the spellings of the accepted ones."""
        observed = [answer for answer, _ in self.observed_counts.most_common()]
        merger = SpellingMerger(self._validator, self._request, self._listed_keys)
        all_groups = merger.group_answers(self.select_accepted(observed), list(self.observed_counts))
        groups = self._drop_weak_additions(all_groups)
        listed, replied = (
            {index for index, group in enumerate(groups) if any(answer in counts for answer in group)}
            for counts in (self._list_counts, self._reply_counts)
        )
        # Chapman's capture-recapture estimate. Both sources favor common answers, so it is biased low.
        unseen_count = len(listed - replied) * len(replied - listed) / (len(listed & replied) + 1)
        unchecked_count = len(observed) - len(self._validity)
        candidates = [merger.build_answer(group) for group in groups]
        candidates = [answer.replace(name=self.get_spelling(answer.name)) for answer in candidates]
        kept = {answer for group in groups for answer in group}
        rejected = [answer for answer in self._validity if answer not in kept]
        return Survey(
            candidates=tuple(sorted(candidates, key=lambda answer: normalize_answer(answer.name))),
            rejected=tuple(sorted(rejected, key=self._compute_acceptance_odds, reverse=True)),
            doubts=self._describe_doubts(dict(zip((a.name for a in candidates), groups, strict=True))),
            checks=self._checker.description,
            unchecked=unchecked_count,
            unseen=unseen_count + unchecked_count * len(groups) / max(len(self._validity), 1),
        )

    def _select_probes(self) -> Probes:
        """A list can be wrong from its start, so the sampler's likeliest replies are anchors too."""
        replied = islice(self._reply_counts, ANCHOR_COUNT // 2)
        anchors = deduplicate_answers(replied, self.listed_answers)[:ANCHOR_COUNT]
        confirmed = [answer for answer in anchors if normalize_answer(answer) in self._agreed_keys]
        suspects = [] if self.has_whole_list else self.listed_answers[ANCHOR_COUNT:][-SUSPECT_COUNT:]
        return Probes(anchors, confirmed, suspects)

    def _drop_weak_additions(self, groups: Sequence[list[str]]) -> list[list[str]]:
        """Beside a whole list, an unlisted answer must convince the check about as much as the listed do."""
        if not self.has_whole_list:
            return list(groups)
        validities = [max(self._validity.get(answer, 0) for answer in group) for group in groups]
        are_listed = [any(self._support[answer] for answer in group) for group in groups]
        listed_validities = sorted(compress(validities, are_listed))
        minimum = listed_validities[int(LISTED_QUANTILE * len(listed_validities))] if any(are_listed) else 0
        return [
            g
            for g, p, is_listed in zip(groups, validities, are_listed, strict=True)
            if is_listed or p >= minimum
        ]

    def _describe_doubts(self, groups: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Return the reason to doubt each candidate that has one, with the weakest evidence first."""
        doubts = {}
        for name in sorted(groups, key=lambda name: max(map(self._compute_acceptance_odds, groups[name]))):
            p_correct = max(self._validity.get(answer, 0) for answer in groups[name])
            if p_correct < MIN_UNDOUBTED_PROBABILITY:
                doubts[name] = f"The check gave it {p_correct:.0%}"
            elif not any(self._support[answer] for answer in groups[name]):
                doubts[name] = "In none of the model's lists"
        return doubts

    def _compute_acceptance_odds(self, answer: str) -> float:
        p_correct = self._validity.get(answer, 0)
        support: int = (1 + min(self._support[answer], MAX_LIST_SUPPORT)) ** LIST_SUPPORT_EXPONENT
        return p_correct * support / max(1 - p_correct, 1e-12)

    def _is_accepted(self, answer: str) -> bool:
        return self._compute_acceptance_odds(answer) >= MIN_ACCEPTANCE_ODDS

    def _render_request(self, conditions: Sequence[str]) -> str:
        return render_list_request(ListFormat.TEXT, self._request, conditions)

    def _generate_lists(self, texts: Sequence[str], max_tokens: int, stage: str) -> list[list[str]]:
        texts = self._planner.budget.start_stage(stage, texts, share=0.3)
        replies = self._planner.generate_replies("list", texts, max_tokens)
        return [self._extract_answers(parse_list_reply(ListFormat.TEXT, reply)) for reply in replies]

    def _extract_answers(self, texts: Iterable[str]) -> list[str]:
        answers = (self._extractor.extract_answer(t).answer for t in texts if t and not is_declined(t))
        return list(filter(_is_plausible, dict.fromkeys(answers)))


def _is_plausible(answer: str) -> bool:
    is_short = len(answer.split()) <= SHORT_ANSWER_WORDS and len(answer) <= MAX_CANDIDATE_CHARACTERS
    return is_short and bool(normalize_words(answer)) and normalize_answer(answer) not in NON_ANSWERS
