"""Group the spellings that name one answer, with the planner's help."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from core.answers.answer_set import Answer
from core.answers.extraction import STOP_WORDS
from core.answers.normalization import normalize_answer, normalize_words
from core.calibration.answer_validation import AnswerValidator

QUALIFIER = re.compile(r"(north|south)?(east|west)?(ern)?|central|equatorial|new|upper|lower|inner|outer")


class SpellingMerger:
    def __init__(self, validator: AnswerValidator, request: str, listed_keys: Sequence[set[str]]) -> None:
        """`listed_keys` has the normalized answers of each list. The first two lists are unconditional."""
        self._validator, self._request, self._listed_keys = validator, request, listed_keys
        self._standard_names: dict[str, str] = {}

    def group_answers(self, accepted: Sequence[str], observed: Sequence[str]) -> list[list[str]]:
        """Return the spellings of each accepted answer, which may include rejected ones from `observed`."""
        names = self._validator.resolve_standard_names(accepted, self._find_distinct_answers(accepted))
        names |= _resolve_short_forms(names)
        names |= {answer: answer for answer in self._find_wrong_names(names)}
        # If "Boise, Idaho" is accepted with the standard name "Boise", "Boise" is accepted too.
        name_keys = set(map(normalize_answer, names.values()))
        names |= {a: a for a in observed if a not in names and normalize_answer(a) in name_keys}
        self._standard_names = names
        return self._group_spellings(names)

    def build_answer(self, spellings: Sequence[str]) -> Answer:
        """Name the answer by its standard name if that is one of `spellings`, otherwise by the first."""
        name_keys = {normalize_answer(self._standard_names[spelling]) for spelling in spellings}
        return Answer.from_spellings(sorted(spellings, key=lambda s: normalize_answer(s) not in name_keys))

    def _find_distinct_answers(self, answers: Sequence[str]) -> set[str]:
        """Return the answers in both lists that are not part of another, which need no standard name."""
        agreed_keys = self._listed_keys[0] & self._listed_keys[1]
        words = {answer: set(normalize_words(answer)) for answer in answers}
        return {
            answer
            for answer in answers
            if normalize_answer(answer) in agreed_keys
            and not any(words[answer] < other or other < words[answer] for other in words.values())
        }

    def _find_wrong_names(self, names: Mapping[str, str]) -> list[str]:
        """Return the answers whose standard name is another answer, such as "Guinea" for "Guinea-Bissau"."""
        wrong, doubtful = [], []
        for answer, name in names.items():
            words, name_words = set(normalize_words(answer)), set(normalize_words(name))
            keys = {normalize_answer(answer), normalize_answer(name)}
            is_nested = len(keys) == 2 and (words < name_words or name_words < words)
            if _differ_by_qualifier(answer, name):
                wrong.append(answer)
            elif is_nested and any(keys <= listed for listed in self._listed_keys):
                doubtful.append((answer, name))
        confirmed = self._validator.confirm_same_answers(doubtful)
        return wrong + [pair[0] for pair in doubtful if pair not in confirmed]

    def _group_spellings(self, standard_names: Mapping[str, str]) -> list[list[str]]:
        """Return the connected components of the spelling-to-name graph, each in input order."""
        from scipy.cluster.hierarchy import DisjointSet

        components = DisjointSet(normalize_answer(name) for pair in standard_names.items() for name in pair)
        for pair in standard_names.items():
            components.merge(*map(normalize_answer, pair))
        # A word of the request may be redundant ("Lake Superior") or essential ("South Sudan").
        request_words = set(normalize_words(self._request)) - STOP_WORDS
        first_answers: dict[str, str] = {}
        doubtful = []
        for answer in standard_names:
            key = normalize_answer(answer)
            short_key = " ".join(word for word in key.split() if word not in request_words) or key
            first = first_answers.setdefault(short_key, answer)
            if not (
                components.connected(key, normalize_answer(first)) or _differ_by_qualifier(answer, first)
            ):
                doubtful.append((answer, first))
        for pair in self._validator.confirm_same_answers(doubtful):
            components.merge(*map(normalize_answer, pair))
        groups = defaultdict(list)
        for answer in standard_names:
            groups[components[normalize_answer(answer)]].append(answer)
        return list(groups.values())


def _resolve_short_forms(standard_names: Mapping[str, str]) -> dict[str, str]:
    """Reassign a spelling that shares no word with its standard name to the one answer that contains it."""
    words = {answer: set(normalize_words(answer)) for answer in standard_names}
    corrections = {}
    for answer, name in standard_names.items():
        if not words[answer] & set(normalize_words(name)):
            longer_names = {standard_names[other] for other in words if words[answer] < words[other]}
            if len(longer_names) == 1:
                corrections[answer] = longer_names.pop()
    return corrections


def _differ_by_qualifier(first: str, second: str) -> bool:
    """Test whether two names share words, and differ only in such words as "South" and "New"."""
    words, other_words = set(normalize_answer(first).split()), set(normalize_answer(second).split())
    difference = words ^ other_words
    return bool(words & other_words and difference) and all(map(QUALIFIER.fullmatch, difference))
