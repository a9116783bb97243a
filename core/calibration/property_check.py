"""Test a proposal's properties on the model's replies. First letters replace those that fail."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

from core.answers.answer_set import Answer, AnswerSet
from core.answers.extraction import AnswerExtractor
from core.answers.non_answers import is_declined
from core.calibration.candidate_checks import ANCHOR_COUNT
from core.calibration.clues import mentions_answer
from core.calibration.estimators import ConditionalEstimator
from core.calibration.first_letter import MAX_INITIALS, PROPOSED_LETTER_MARKER, format_initial_condition
from core.calibration.planner_client import PlannerClient
from core.calibration.survey import Surveyor
from core.planning.estimation import MAX_SELECTED_PROPERTIES
from core.planning.pipeline import CHECK_STAGE, RESERVE_REASON
from core.prompt.edits import make_unique_name
from core.prompt.model import Facet, FacetState, Option, PromptSpec, Stratum, StratumEntry

MIN_LISTED_ANSWERS = 3
REPLIES_PER_STRATUM, MIN_REPLY_PROBABILITY = 4, 0.03  # the likeliest replies, which are checked
MIN_VALID_SHARE = 0.7  # of the probability of those replies
MAX_OVERLAP = 0.25  # of the two sides' answer distributions
EXAMPLE_COUNT = 3
UNTESTED_NOTE = "Not tested: the model listed too few answers that it accepts."


class StratumReplies(NamedTuple):
    probabilities: dict[str, float]  # by answer, given that the reply has one
    accepted: list[str]  # among the likeliest answers, in that order
    valid_share: float


class PropertyChecker:
    def __init__(self, prompt: PromptSpec, planner: PlannerClient, estimator: ConditionalEstimator) -> None:
        self._prompt, self._budget, self._estimator = prompt, planner.budget, estimator
        self._surveyor, self._extractor = Surveyor(planner, prompt.request), AnswerExtractor(prompt.request)
        self._replies: dict[Stratum, StratumReplies] = {}
        self._spellings = {"": ""}  # by short key

    def check_prompt(self) -> PromptSpec:
        """Return the prompt with only sound properties active, and examples on each side of those."""
        prompt, surveyor = self._prompt, self._surveyor
        surveyor.list_answers([])
        answers_by_initial = self._group_listed_answers()
        if not answers_by_initial:
            facets = [f.replace(reasoning=f"{f.reasoning}\n{UNTESTED_NOTE}") for f in prompt.facets]
            return prompt.replace(facets=facets)
        listed = AnswerSet.from_answers(Answer(name=name) for name in surveyor.listed_answers)
        self._extractor = AnswerExtractor(prompt.request, listed)

        checked = self._check_facets(prompt.get_active_facets(), listed)
        if vacancy_count := MAX_SELECTED_PROPERTIES - sum(f.state is FacetState.ACTIVE for f in checked):
            reserves = [facet for facet in prompt.facets if facet.reasoning.startswith(RESERVE_REASON)]
            reserves.sort(key=lambda facet: abs(facet.options[0].weight - 0.5))
            checked += self._check_facets(reserves[:vacancy_count], listed)
        checked_by_id = {facet.id: facet for facet in checked}
        prompt = prompt.replace(facets=[checked_by_id.get(facet.id, facet) for facet in prompt.facets])
        entries, stratum_count = self._list_entries(prompt.get_active_facets())
        letter_share = 1 - stratum_count / 2**MAX_SELECTED_PROPERTIES
        if not letter_share or len(answers_by_initial) < 2:
            return prompt.replace(strata=entries if any(entry.fix for entry in entries) else ())
        letters = self._build_letter_facet(answers_by_initial, prompt)
        if entries:
            entries = [entry.replace(weight=round(entry.weight * (1 - letter_share), 6)) for entry in entries]
            reason = "In place of the strata that are missing or failed their test."
            entries.append(StratumEntry(weight=letter_share, draw=(letters.id,), reason=reason))
        return prompt.replace(facets=[*prompt.facets, letters], strata=entries)

    def _group_listed_answers(self) -> dict[str, list[str]]:
        """Return the listed answers by initial, for each initial whose first answer is accepted."""
        surveyor, groups = self._surveyor, dict[str, list[str]]()
        if len(surveyor.listed_answers) < MIN_LISTED_ANSWERS:
            return {}
        self._record_replies([()])
        replies = list(self._estimator.get_reply_probabilities(()))
        # The plain replies show a common word, such as "Lake", that the lists omit.
        surveyor.select_accepted(
            [self._extractor.extract_answer(text).answer for text in replies[:ANCHOR_COUNT]]
        )
        for answer in surveyor.listed_answers:
            if initial := surveyor.get_initial(answer):
                groups.setdefault(initial, []).append(answer)
        first_answers = [answers[0] for answers in groups.values()]
        if word := surveyor.common_word:  # checked in full, as "Ontario" alone may be taken for the province
            surveyor.select_accepted([f"{word.title()} {a}" for a in first_answers if " " not in a])
        accepted = surveyor.select_accepted(first_answers)
        return {initial: answers for initial, answers in sorted(groups.items()) if answers[0] in accepted}

    def _record_replies(self, strata: Sequence[Stratum]) -> None:
        """Measure `strata`, charge their calls, and pass their replies to the surveyor."""
        self._budget.used_calls += len(strata) * self._estimator.calls_per_stratum
        self._estimator.measure_strata(strata, CHECK_STAGE)
        for stratum in strata:
            self._surveyor.record_replies(self._estimator.get_reply_probabilities(stratum), is_targeted=False)

    def _measure_strata(self, strata: Sequence[Stratum]) -> None:
        strata = [stratum for stratum in strata if stratum not in self._replies]
        self._record_replies(strata)
        distributions = {stratum: self._group_replies(stratum) for stratum in strata}
        likeliest = {
            stratum: _select_likeliest(distribution) for stratum, distribution in distributions.items()
        }
        accepted = self._surveyor.select_accepted([a for answers in likeliest.values() for a in answers if a])
        for stratum, distribution in distributions.items():
            valid = {answer: p for answer, p in likeliest[stratum].items() if answer in accepted}
            valid_share = sum(valid.values()) / (sum(likeliest[stratum].values()) or 1)
            total = sum(p for answer, p in distribution.items() if answer)
            probabilities = {answer: p / total for answer, p in distribution.items() if answer}
            self._replies[stratum] = StratumReplies(probabilities, list(valid), valid_share)

    def _group_replies(self, stratum: Stratum) -> dict[str, float]:
        """Return each answer's probability, highest first, under its first spelling. "" is no answer."""
        probabilities: dict[str, float] = defaultdict(float)
        for text, p in self._estimator.get_reply_probabilities(stratum).items():
            answer = "" if not text or is_declined(text) else self._extractor.extract_answer(text).answer
            probabilities[self._spellings.setdefault(self._surveyor.get_short_key(answer), answer)] += p
        return dict(sorted(probabilities.items(), key=lambda item: -item[1]))

    def _check_facets(self, facets: Sequence[Facet], listed: AnswerSet) -> list[Facet]:
        """Return each facet as active, with examples, or as dropped, with the reason."""
        request, get_spelling, checked = self._prompt.request, self._surveyor.get_spelling, []
        revealing = [f for f in facets if any(mentions_answer(o.text, listed, request) for o in f.options)]
        self._measure_strata([((f.id, o.id),) for f in facets if f not in revealing for o in f.options])
        for facet in facets:
            reasoning = facet.reasoning.removeprefix(RESERVE_REASON).strip()
            if flaw := "It names an answer." if facet in revealing else self._find_flaw(facet):
                checked.append(
                    facet.replace(state=FacetState.DROPPED, reasoning=f"Dropped: {flaw}\n{reasoning}")
                )
                continue
            sides = [self._replies[((facet.id, option.id),)] for option in facet.options]
            options = [
                option.replace(examples=[*map(get_spelling, _select_examples(side, other_side))])
                for option, side, other_side in zip(facet.options, sides, reversed(sides), strict=True)
            ]
            checked.append(facet.replace(state=FacetState.ACTIVE, options=options, reasoning=reasoning))
        return checked

    def _find_flaw(self, facet: Facet) -> str | None:
        first, second = sides = [self._replies[((facet.id, option.id),)] for option in facet.options]
        for option, side in zip(facet.options, sides, strict=True):
            if side.valid_share < MIN_VALID_SHARE:
                share = f"{1 - side.valid_share:.0%}"
                return f"Under “{option.text}”, {share} of the likeliest replies were declined or wrong."
        overlaps = {a: min(p, second.probabilities.get(a, 0)) for a, p in first.probabilities.items()}
        if sum(overlaps.values()) > MAX_OVERLAP:
            answer = max(overlaps, key=overlaps.__getitem__)
            return f"The model cannot decide it: it gives the same answers on both sides, such as {answer}."
        return None

    def _build_letter_facet(self, answers_by_initial: dict[str, list[str]], prompt: PromptSpec) -> Facet:
        options, surveyor = [], self._surveyor
        for initial, answers in islice(answers_by_initial.items(), MAX_INITIALS):
            accepted = surveyor.select_accepted([answer for answer in answers if surveyor.is_checked(answer)])
            weight = len(accepted) + sum(not surveyor.is_checked(answer) for answer in answers)
            examples = tuple(map(surveyor.get_spelling, accepted[:EXAMPLE_COUNT]))
            text = format_initial_condition(initial)
            options.append(Option(text=text, label=initial, weight=weight, examples=examples))
        name = make_unique_name(
            "First letter", {n for facet in prompt.facets for n in (facet.id, facet.name)}
        )
        return Facet(name=name, options=tuple(options), reasoning=PROPOSED_LETTER_MARKER)

    def _list_entries(self, facets: Sequence[Facet]) -> tuple[list[StratumEntry], int]:
        """Return the entries that cross `facets` without their empty combinations, and the stratum count."""
        if not facets:
            return [], 0
        strata = list(product(*([(facet.id, option.id) for option in facet.options] for facet in facets)))
        self._measure_strata(strata)
        sound = [stratum for stratum in strata if self._replies[stratum].valid_share >= MIN_VALID_SHARE]
        if len(sound) == len(strata):
            return [StratumEntry(weight=1, draw=tuple(facet.id for facet in facets))], len(strata)
        # An option that is in no sound combination stands alone.
        sound += [(pair,) for pair in dict.fromkeys(sum(strata, ())) if not any(pair in s for s in sound)]
        shares = {(f.id, option): share for f in facets for option, share in f.get_target_shares().items()}
        weights = {stratum: math.prod(shares[pair] for pair in stratum) for stratum in sound}
        entries = []
        for stratum, weight in weights.items():
            examples = ", ".join(map(self._surveyor.get_spelling, self._replies[stratum].accepted))
            share, reason = weight / sum(weights.values()), f"In the test it gave {examples}."
            entries.append(StratumEntry(weight=share, fix=dict(stratum), reason=reason))
        return entries, min(len(sound), len(strata) - 1)


def _select_likeliest(probabilities: dict[str, float]) -> dict[str, float]:
    first, *others = list(probabilities.items())[:REPLIES_PER_STRATUM] or [("", 1.0)]
    return dict([first, *((answer, p) for answer, p in others if p >= MIN_REPLY_PROBABILITY)])


def _select_examples(side: StratumReplies, other_side: StratumReplies) -> list[str]:
    """Return the accepted answers that are likelier on `side`."""
    answers = (a for a in side.accepted if side.probabilities[a] > other_side.probabilities.get(a, 0))
    return list(islice(answers, EXAMPLE_COUNT))
