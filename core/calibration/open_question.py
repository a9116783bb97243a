"""Check answers with a question that does not hint at its reply, such as "Which period is X in?"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from core.answers.extraction import STOP_WORDS
from core.answers.normalization import normalize_words
from core.calibration.planner_client import PlannerClient
from core.templates import render_template

MAX_QUESTION_TOKENS, MAX_REPLY_TOKENS = 40, 14
STEM_LENGTH = 4  # so that "German" matches "Germany"
PLACEHOLDER = re.compile(r"\bX\b")
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
NUMBER_BY_ORDINAL = {word: str(number) for number, word in enumerate(ORDINALS, start=1)}


class OpenQuestion(NamedTuple):
    text: str  # "X" stands for the answer
    topic: str  # the request without the expected terms; it makes a word such as "period" unambiguous
    expected_stems: frozenset[str]  # a correct answer's reply has all of them

    def check_answers(self, planner: PlannerClient, answers: Sequence[str], share: float) -> dict[str, bool]:
        """Return whether each answer passes, omitting those beyond `share` of the remaining calls."""
        answers = planner.budget.start_stage("Asking about each answer", answers, share)
        questions = (answer.join(PLACEHOLDER.split(self.text)) for answer in answers)
        texts = [
            render_template("open_question", topic=self.topic, question=question) for question in questions
        ]
        replies = planner.generate_replies("ask", texts, MAX_REPLY_TOKENS)
        return {
            a: self.expected_stems <= _extract_stems(r.text) for a, r in zip(answers, replies, strict=True)
        }


def write_open_question(planner: PlannerClient, request: str) -> OpenQuestion | None:
    """Return None unless the question is about X, and expects a term of `request` that it lacks."""
    reply = planner.generate_few_shot_reply(
        "question", "open_question_examples", request, MAX_QUESTION_TOKENS
    )
    question, separator, expected = reply.partition("\n")[0].partition("?")
    stems = (_extract_stems(expected) & _extract_stems(request)) - _extract_stems(question)
    is_usable = separator and stems and PLACEHOLDER.search(question) and not PLACEHOLDER.search(expected)
    topic = " ".join("…" if stems & _extract_stems(word) else word for word in request.split())
    return OpenQuestion(f"{question}?", topic, frozenset(stems)) if is_usable else None


def _extract_stems(text: str) -> set[str]:
    words = (NUMBER_BY_ORDINAL.get(word, word) for word in normalize_words(text) if word not in STOP_WORDS)
    return {number[0] if (number := re.match(r"\d+", word)) else word[:STEM_LENGTH] for word in words}
