"""Query the planner for each answer's validity and standard name."""

from collections.abc import Collection, Mapping, Sequence

from pydantic import BaseModel

from core.answers.extraction import STOP_WORDS
from core.answers.normalization import normalize_answer, normalize_words
from core.backends.base import Message, ReplyStatus
from core.backends.structured_output import MAX_REPAIR_ATTEMPTS
from core.calibration.call_budget import Item
from core.calibration.planner_client import PlannerClient, build_few_shot_messages
from core.judge.classifier import score_choices
from core.templates import render_template

ANSWERS_PER_CALL = 20
MAX_NAME_TOKENS = 24
MAX_VERDICT_BATCH_TOKENS = ANSWERS_PER_CALL * (2 * MAX_NAME_TOKENS + 16)
BUDGET_SHARE = 0.6  # of the remaining calls, so that a long candidate list leaves calls for measuring


class Checked(BaseModel):
    answer: str
    correct: bool
    standard_name: str


class CheckedAnswers(BaseModel):
    answers: list[Checked]


class AnswerValidator:
    def __init__(self, planner: PlannerClient, request: str) -> None:
        self._planner, self._request = planner, request
        self._standard_names: dict[str, str] = {}
        self._unreadable_answers: set[str] = set()
        self._is_same: dict[tuple[str, str], bool] = {}

    def estimate_validity(self, answers: Sequence[str]) -> dict[str, float]:
        """Return Pr[correct] by answer, omitting those beyond the budget or with an unreadable verdict."""
        if self._planner.enumerator is None:
            return self._generate_verdicts([a for a in answers if a not in self._unreadable_answers])
        questions = {a: render_template("check_answer", request=self._request, answer=a) for a in answers}
        return self._score_yes_probabilities(questions, "Checking answers")

    def resolve_standard_names(self, answers: Sequence[str], skipped: Collection[str]) -> dict[str, str]:
        """No call is made for an answer in `skipped`, which is its own name unless a verdict gave one."""
        if self._planner.enumerator:  # otherwise the generated verdicts include the names
            self._generate_standard_names(
                [a for a in answers if not (a in self._standard_names or a in skipped)]
            )
        return {answer: self._standard_names.get(answer) or answer for answer in answers}

    def confirm_same_answers(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """Return the pairs that the planner calls two names of one answer. Each pair is asked only once."""
        planner = self._planner
        questions = {
            pair: render_template("same_answer", request=self._request, answer=pair[0], name=pair[1])
            for pair in pairs
            if pair not in self._is_same
        }
        if questions and planner.enumerator:
            p_same = self._score_yes_probabilities(questions, "Merging spellings")
            self._is_same |= {pair: p >= 0.5 for pair, p in p_same.items()}
        elif questions:
            asked = planner.budget.start_stage("Merging spellings", questions, BUDGET_SHARE)
            confirmations = planner.generate_confirmations("same", [questions[pair] for pair in asked])
            self._is_same |= zip(asked, confirmations, strict=True)
        return [pair for pair in pairs if self._is_same.get(pair)]

    def _generate_standard_names(self, answers: Sequence[str]) -> None:
        planner, request = self._planner, self._request
        answers = planner.budget.start_stage("Merging spellings", answers, BUDGET_SHARE)
        conversations = [build_few_shot_messages("name_examples", request, answer) for answer in answers]
        requests = [planner.build_request("name", messages, MAX_NAME_TOKENS) for messages in conversations]
        common_words, doubtful = {*STOP_WORDS, *normalize_words(request)}, []
        for answer, reply in zip(answers, planner.send_requests(requests), strict=True):
            name = self._standard_names[answer] = reply.text if reply.status is ReplyStatus.OK else answer
            # A small model may reply with a different answer, so a name that shares no word is confirmed.
            shared_words = {*normalize_words(answer)} & {*normalize_words(name)} - common_words
            if not shared_words and normalize_answer(answer) != normalize_answer(name):
                doubtful.append((answer, name))
        confirmed = self.confirm_same_answers(doubtful)
        self._standard_names |= {pair[0]: pair[0] for pair in doubtful if pair not in confirmed}

    def _score_yes_probabilities(self, questions: Mapping[Item, str], stage: str) -> dict[Item, float]:
        """Return Pr[Yes | Yes or No] for the keys of `questions` that fit in the budget."""
        planner = self._planner
        assert planner.enumerator is not None
        keys = planner.budget.start_stage(stage, questions, BUDGET_SHARE)
        conversations, probabilities = [(Message("user", questions[key]),) for key in keys], {}
        for index, (p_yes, _) in score_choices(planner.enumerator, conversations, ["Yes", "No"]):
            probabilities[index] = p_yes
            planner.monitor.set_completed(len(probabilities))
        return {key: probabilities[index] for index, key in enumerate(keys)}

    def _generate_verdicts(self, answers: Sequence[str]) -> dict[str, float]:
        planner, unreadable = self._planner, CheckedAnswers(answers=[])
        batches = [answers[i : i + ANSWERS_PER_CALL] for i in range(0, len(answers), ANSWERS_PER_CALL)]
        batches = planner.budget.start_stage("Checking answers", batches, BUDGET_SHARE)
        texts = [render_template("check_answers", request=self._request, answers=batch) for batch in batches]
        replies = planner.generate_values("check", texts, unreadable, MAX_VERDICT_BATCH_TOKENS)
        validity = {}
        for batch, reply in zip(batches, replies, strict=True):
            if reply is unreadable:
                planner.budget.used_calls += MAX_REPAIR_ATTEMPTS
                self._unreadable_answers.update(batch)
            verdicts = {normalize_answer(verdict.answer): verdict for verdict in reply.answers}
            for answer in batch:
                if verdict := verdicts.get(normalize_answer(answer)):
                    validity[answer] = float(verdict.correct)
                    self._standard_names[answer] = verdict.standard_name
        return validity
