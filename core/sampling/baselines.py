"""Methods without strata: list the answers, verbalize their probabilities, or show the earlier answers."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from core.answers.candidate_listing import (
    ListFormat,
    parse_json_array,
    parse_list_reply,
    render_list_request,
    stringify_items,
)
from core.answers.extraction import AnswerExtractor
from core.answers.normalization import normalize_answer
from core.answers.outcome import Outcome
from core.backends.base import Backend, Message, Messages, Reply, ReplyStatus, Request
from core.errors import InputError
from core.limits import MAX_ROWS, validate_range
from core.prompt.model import PromptSpec
from core.sampling.attempts import Attempt, AttemptBatch, SamplingConfig
from core.sampling.classification import PlannedCall, build_request, generate_attempts
from core.seeds import derive_seed
from core.templates import render_template

# A small model's list can loop forever, so its token limit is bounded by these three values.
REPLIES_PER_LIST_CALL = 20
TOKENS_PER_ROW = 8
MAX_LIST_TOKENS = 4096
CHARACTERS_PER_TOKEN = 4
SHORT_REPLY_TOKENS = 64
SHORT_ANSWERS_PER_CALL, LONG_ANSWERS_PER_CALL = 20, 5
MAX_HISTORY_ANSWERS = 200
HISTORY_BATCH_SIZE = 10


def sample_round_robin(answers: Iterable[str], config: SamplingConfig, call_id: str) -> AttemptBatch:
    """Shuffle `answers` once and cycle through them, so that all are equally frequent."""
    for row, text in enumerate(
        _cycle_shuffled(answers, config.max_attempts, derive_seed(config.seed, config.key))
    ):
        yield Attempt(row, 0, (), call_id, Outcome.ANSWER, text)


def _cycle_shuffled(answers: Iterable[str], count: int, seed: int) -> Iterator[str]:
    random.Random(seed).shuffle(shuffled := list(answers))
    return itertools.islice(itertools.cycle(shuffled), count)


def draw_candidates(prompt: PromptSpec, row_count: int, seed: int) -> Iterator[str]:
    """Yield a calibrated prompt's candidates, each equally often."""
    if not (prompt.fitted and prompt.fitted.candidates):
        raise InputError("This prompt has no list of candidates. Calibrate it on short answers first.")
    if any(facet.pinned for facet in prompt.get_active_facets()):
        raise InputError(
            "An even draw would ignore the pinned shares. Sample the prompt, or unpin its facets."
        )
    return _cycle_shuffled(
        prompt.fitted.candidates, validate_range("number of rows", row_count, 1, MAX_ROWS), seed
    )


def get_survey_candidates(prompt: PromptSpec) -> tuple[str, ...]:
    if prompt.reply_schema or not (prompt.fitted and prompt.fitted.candidates):
        raise InputError(
            'This request is open-ended, so the method "survey" has no candidates. Choose another method.'
        )
    return prompt.fitted.candidates


def sample_from_survey(backend: Backend, config: SamplingConfig) -> Iterator[AttemptBatch]:
    yield sample_round_robin(get_survey_candidates(config.prompt), config, call_id="")


def sample_from_list(backend: Backend, config: SamplingConfig) -> Iterator[AttemptBatch]:
    yield _generate_list_attempts(backend, config)


def _generate_list_attempts(backend: Backend, config: SamplingConfig) -> AttemptBatch:
    prompt = config.prompt
    # A small model lists short answers better as plain text. Long answers need JSON to delimit them.
    if prompt.max_tokens <= SHORT_REPLY_TOKENS:
        list_format, schema = ListFormat.TEXT, None
        # The shuffle supplies the variety; a positive temperature only degrades a long list.
        config = replace(config, temperature=None if config.temperature is None else 0.0)
    else:
        answers_schema = {"type": "array", "items": _build_answer_schema(prompt), "minItems": 1}
        list_format, schema = ListFormat.JSON, _build_object_schema(answers=answers_schema)
    content = render_list_request(list_format, prompt.request)
    [reply] = backend.generate([_build_list_request(config, 0, content, schema, config.max_attempts)])
    extractor, texts = AnswerExtractor(prompt.request), parse_list_reply(list_format, reply)
    distinct = {normalize_answer(extractor.extract_answer(text).answer): text for text in reversed(texts)}
    if distinct:
        yield from sample_round_robin(distinct.values(), config, reply.id)
    else:
        outcome = _get_failure_outcome(reply)
        yield from (Attempt(row, 0, (), reply.id, outcome, "") for row in range(config.max_attempts))


def sample_verbalized(backend: Backend, config: SamplingConfig) -> Iterator[AttemptBatch]:
    prompt, is_short = config.prompt, config.prompt.max_tokens <= SHORT_REPLY_TOKENS
    answers_per_call = min(config.max_attempts, SHORT_ANSWERS_PER_CALL if is_short else LONG_ANSWERS_PER_CALL)
    content = render_template("rival_verbalized", request=prompt.request, count=answers_per_call)
    item_schema = _build_object_schema(
        text=_build_answer_schema(prompt), probability={"type": "number", "minimum": 0, "maximum": 1}
    )
    schema = _build_object_schema(
        responses={"type": "array", "items": item_schema, "minItems": 1, "maxItems": answers_per_call}
    )
    call_indices, row_count = itertools.count(), 0

    def generate_batch() -> AttemptBatch:
        nonlocal row_count
        call_count = math.ceil((config.max_attempts - row_count) / answers_per_call)
        requests = [
            _build_list_request(config, index, content, schema, answers_per_call)
            for index in itertools.islice(call_indices, call_count)
        ]
        replies = {reply.id: reply for reply in backend.generate(requests)}
        for request in requests:
            items = _parse_verbalized_reply(replies[request.id], answers_per_call)
            for outcome, text in items[: config.max_attempts - row_count]:
                row_count += 1
                yield Attempt(row_count - 1, 0, (), request.id, outcome, text)

    while row_count < config.max_attempts:  # a call may return fewer answers than requested
        yield generate_batch()


def _parse_verbalized_reply(reply: Reply, requested_count: int) -> list[tuple[Outcome, str]]:
    """Return an (outcome, text) pair per attempt. An incomplete reply consumes `requested_count` attempts."""
    items = parse_json_array(reply, "responses")
    texts = stringify_items(item.get("text") for item in items if isinstance(item, dict))
    failure_count = 0 if texts and reply.status is ReplyStatus.OK else requested_count - len(texts)
    return [(Outcome.ANSWER, text) for text in texts] + [(_get_failure_outcome(reply), "")] * failure_count


def sample_with_history(backend: Backend, config: SamplingConfig) -> Iterator[AttemptBatch]:
    attempts = _generate_history_attempts(backend, config)
    for _ in range(0, config.max_attempts, HISTORY_BATCH_SIZE):
        yield itertools.islice(attempts, HISTORY_BATCH_SIZE)


def _generate_history_attempts(backend: Backend, config: SamplingConfig) -> AttemptBatch:
    prompt, extractor = config.prompt, AnswerExtractor(config.prompt.request)
    history: dict[str, str] = {}
    for row in range(config.max_attempts):
        recent_answers = list(history.values())[-MAX_HISTORY_ANSWERS:]
        request = render_template("rival_history", request=prompt.request, earlier=recent_answers)
        messages = _build_messages(prompt, prompt.render_user_message(request))
        [attempt] = generate_attempts(backend, config, [PlannedCall(str(row), (), messages, row)])
        if attempt.is_answer:
            answer = " ".join(extractor.extract_answer(attempt.text).answer.split())
            history.setdefault(normalize_answer(answer), answer)
        yield attempt


def _build_messages(prompt: PromptSpec, user_content: str) -> Messages:
    return (*prompt.build_messages()[:-1], Message("user", user_content))


def _build_list_request(
    config: SamplingConfig, index: int, content: str, schema: dict[str, Any] | None, answer_count: int
) -> Request:
    if config.prompt.reply_schema:
        raise InputError(
            "A method that requests several answers in one call cannot also follow this prompt's reply "
            "schema. Remove the schema, or choose another method."
        )
    max_tokens = max(REPLIES_PER_LIST_CALL * config.prompt.max_tokens, TOKENS_PER_ROW * answer_count)
    request = build_request(config, str(index), _build_messages(config.prompt, content))
    return replace(request, max_tokens=min(max_tokens, MAX_LIST_TOKENS), schema=schema)


def _build_object_schema(**fields: Any) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _build_answer_schema(prompt: PromptSpec) -> dict[str, Any]:
    return {"type": "string", "maxLength": CHARACTERS_PER_TOKEN * prompt.max_tokens}


def _get_failure_outcome(reply: Reply) -> Outcome:
    return Outcome.EMPTY if reply.status is ReplyStatus.OK else Outcome(reply.status)
