"""Choose the checks of a request's candidates, by how they treat decoys and the first listed answers."""

import re
from collections.abc import Callable, Sequence
from itertools import compress
from statistics import fmean
from typing import NamedTuple

from core.answers.normalization import normalize_answer
from core.calibration.answer_validation import BUDGET_SHARE, AnswerValidator
from core.calibration.open_question import OpenQuestion, write_open_question
from core.calibration.planner_client import PlannerClient

DECOY_COUNT, ANCHOR_COUNT, SUSPECT_COUNT = 6, 6, 6
MAX_DECOY_TOKENS = 56
# A check's separation is the share of the anchors that it passes, less that of the decoys.
MIN_SEPARATION = 0.8  # below it, an open question is tried
MIN_SEPARATION_GAIN = 0.3
# Decoys can be too easy. An open question also wins if it passes this many probes, rejects this many that
# the yes/no question passes, and rejects at most one confirmed anchor.
MIN_PROBE_COUNT = 3
# A small model obeys these parts of a request, instead of writing decoys or a question for it.
INSTRUCTIONS = re.compile(
    r"^(?:please )?(?:name|give|suggest|pick|choose|tell)(?: me)? "
    r"|\.(?:\s+(?:only|just|please|reply|answer|respond|do not)\b.*)?$",
    re.IGNORECASE | re.DOTALL,
)


class Probes(NamedTuple):
    """The observed answers on which the checks are compared."""

    anchors: Sequence[str]  # the likeliest to be correct
    confirmed: Sequence[str]  # the anchors that are in both lists
    suspects: Sequence[str]  # the last of a list that may have run on past the valid answers


class CandidateChecker:
    """Estimates Pr[correct] by a yes/no question, an open question, or both."""

    def __init__(self, planner: PlannerClient, request: str, validator: AnswerValidator) -> None:
        self._planner, self._validator = planner, validator
        self._condition = INSTRUCTIONS.sub("", request.strip())
        self._yes_probabilities: dict[str, float] = {}
        self._open_results: dict[str, bool] = {}
        self._open_question: OpenQuestion | None = None
        self._uses_yes_no = True
        self.description = ""  # of the selected checks, for the report

    def select_checks(self, probes: Probes, parse_answers: Callable[[list[str]], list[str]]) -> None:
        planner, request, anchors = self._planner, self._condition, probes.anchors
        reply = planner.generate_few_shot_reply("decoys", "decoy_examples", request, MAX_DECOY_TOKENS)
        anchor_keys = set(map(normalize_answer, anchors))
        decoys = parse_answers(reply.partition(":")[2].split(";")[:DECOY_COUNT])
        decoys = [decoy for decoy in decoys if normalize_answer(decoy) not in anchor_keys]
        if not (anchors and decoys):
            self.description = "Candidates were checked by a yes/no question. The planner wrote no decoys."
            return

        def compute_separation(passes: Callable[[str], bool]) -> float:
            return fmean(map(passes, anchors)) - fmean(map(passes, decoys))

        def passes_yes_no(answer: str) -> bool:
            return self._yes_probabilities.get(answer, 0) >= 0.5

        def passes_open(answer: str) -> bool:
            return self._open_results.get(answer, False)

        def passes_both(answer: str) -> bool:
            return passes_yes_no(answer) and passes_open(answer)

        observed = list(dict.fromkeys([*anchors, *probes.suspects]))
        answers = list(dict.fromkeys([*observed, *decoys]))
        self._yes_probabilities = self._validator.estimate_validity(answers)
        passes, name, separation = passes_yes_no, "a yes/no question", compute_separation(passes_yes_no)
        is_doubtful = separation < MIN_SEPARATION or any(map(passes_yes_no, probes.suspects))
        if is_doubtful and (question := write_open_question(planner, request)):
            self._open_results = question.check_answers(planner, answers, BUDGET_SHARE)
            best = max(passes_open, passes_both, key=compute_separation)
            rejected = [answer for answer in observed if passes_yes_no(answer) and not best(answer)]
            finds_run_on = (
                min(len(rejected), sum(map(best, observed))) >= MIN_PROBE_COUNT
                and sum(answer in probes.confirmed for answer in rejected) <= 1
                and sum(map(best, decoys)) <= sum(map(passes_yes_no, decoys))
            )
            if finds_run_on or compute_separation(best) >= separation + MIN_SEPARATION_GAIN:
                self._open_question, self._uses_yes_no = question, best is passes_both
                passes, name = best, f"{name} and " * self._uses_yes_no + f"“{question.text}”"
        passed = list(compress(decoys, map(passes, decoys)))
        outcome = f"{len(passed)} of {len(decoys)} decoys" + (f" ({', '.join(passed)})" if passed else "")
        self.description = f"Candidates were checked by {name}, which passed {outcome}."

    def estimate_validity(self, answers: Sequence[str]) -> dict[str, float]:
        """Return Pr[correct] by answer, omitting those beyond the budget or with an unreadable verdict."""
        validity = dict.fromkeys(answers, 1.0)
        if self._open_question:
            unasked = [answer for answer in answers if answer not in self._open_results]
            self._open_results |= self._open_question.check_answers(self._planner, unasked, BUDGET_SHARE)
            validity = {a: float(self._open_results[a]) for a in answers if a in self._open_results}
        if not self._uses_yes_no:
            return validity
        known = self._yes_probabilities
        known |= self._validator.estimate_validity([a for a, p in validity.items() if p and a not in known])
        return {answer: p and known[answer] for answer, p in validity.items() if not p or answer in known}
