"""Call the planner: the model that lists and validates answers, and writes clues."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from core.answers.normalization import normalize_words
from core.backends.base import Backend, Message, Messages, Reply, ReplyEnumerator, Request
from core.backends.structured_output import Value, generate_structured
from core.calibration.call_budget import CallBudget
from core.hashing import compute_content_key
from core.progress import Monitor
from core.seeds import derive_seed
from core.templates import render_template

MAX_CONFIRMATION_TOKENS = 8


class PlannerClient(NamedTuple):
    """Call ids are derived from the content, so a resumed job finds its calls in any order."""

    backend: Backend
    enumerator: ReplyEnumerator | None  # if set, answers are validated from probabilities
    budget: CallBudget
    seed: int
    monitor: Monitor

    def build_request(
        self, name: str, messages: Messages, max_tokens: int, temperature: float = 0, attempt: int = 0
    ) -> Request:
        call_id = f"{name}/{compute_content_key(messages, max_tokens, temperature)}/{attempt}"
        sent_temperature = temperature if self.backend.info.takes_temperature else None
        return Request(call_id, messages, sent_temperature, max_tokens, derive_seed(self.seed, call_id))

    def send_requests(self, requests: Sequence[Request]) -> list[Reply]:
        """Return the replies in the order of `requests`. Requests with the same id are sent once."""
        replies = {}
        for reply in self.backend.generate({request.id: request for request in requests}.values()):
            replies[reply.id] = reply
            self.monitor.set_completed(len(replies))
        return [replies[request.id] for request in requests]

    def generate_replies(self, name: str, texts: Iterable[str], max_tokens: int) -> list[Reply]:
        """Return the greedy reply to each user message in `texts`."""
        requests = [self.build_request(name, (Message("user", text),), max_tokens) for text in texts]
        return self.send_requests(requests)

    def generate_confirmations(self, name: str, questions: Iterable[str]) -> list[bool]:
        """Return whether the greedy reply to each of `questions` starts with "Yes"."""
        replies = self.generate_replies(name, questions, MAX_CONFIRMATION_TOKENS)
        return [normalize_words(reply.text)[:1] == ["yes"] for reply in replies]

    def generate_values(self, name: str, texts: list[str], fallback: Value, max_tokens: int) -> list[Value]:
        """Parse the greedy reply to each text as the type of `fallback`, which replaces an unreadable one."""
        values = generate_structured(
            self.backend,
            {f"{name}/{compute_content_key(text)}": (Message("user", text),) for text in texts},
            type(fallback),
            max_tokens=max_tokens,
            temperature=0,
            seed=self.seed,
            on_progress=self.monitor.set_completed,
            fallback=fallback,
        )
        return list(values.values())

    def generate_few_shot_reply(self, name: str, template: str, request: str, max_tokens: int) -> str:
        """Return the text of one greedy reply, or "" if the budget is spent."""
        conversations = self.budget.start_stage(
            "Choosing the checks", [build_few_shot_messages(template, request)]
        )
        requests = [self.build_request(name, messages, max_tokens) for messages in conversations]
        return "".join(reply.text for reply in self.send_requests(requests))


def build_few_shot_messages(template: str, request: str, answer: str = "") -> Messages:
    """Put the template's system prompt and examples first, as a prefix that all answers share."""
    few_shot = json.loads(render_template(template, request=request, answer=answer))
    messages = [Message("system", few_shot["system"])]
    for question, reply in few_shot["examples"]:
        messages += [Message("user", question), Message("assistant", reply)]
    return (*messages, Message("user", few_shot["message"]))
