"""Compute the reply probabilities that are not stored yet, and no others."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from core.answers.extraction import AnswerExtractor
from core.backends.base import Messages, ReplyEnumerator, ReplyScorer
from core.exact.conditional import ReplyLogProbabilities
from core.exact.reply_variants import COMMON_STYLES, build_reply_variants, detect_styles, list_answer_forms
from core.prompt.wording import DEFAULT_DECLINE_REPLY

UNEXPLORED_BOUND = 0.005
BUDGET_WITH_ANSWERS = 64  # enumerated tokens per prompt
BUDGET_WITHOUT_ANSWERS = 400
BUDGET_FOR_MANY_STRATA = 24  # each of which has few answers
BUDGET_FOR_ONE_ANSWER = 10  # such as a clue's, which is then scored
ENUMERATION_BATCH_SIZE = 16  # prompts; few enough that they are still in the KV cache for scoring

ProbabilityTable = Mapping[Messages, Mapping[float, ReplyLogProbabilities]]  # by prompt and temperature


class ProbabilityBatch(NamedTuple):
    messages: Messages
    temperature: float
    budget: int  # of the enumeration; 0 for scored replies
    replies: dict[str, float]  # log-probabilities


def get_default_token_budget(has_answers: bool) -> int:
    return BUDGET_WITH_ANSWERS if has_answers else BUDGET_WITHOUT_ANSWERS


def compute_missing_probabilities(
    model: ReplyScorer,
    table: ProbabilityTable,
    extractors: Mapping[Messages, AnswerExtractor],
    budget: int,
    decline_reply: str = DEFAULT_DECLINE_REPLY,
) -> Iterator[ProbabilityBatch]:
    """Enumerate each prompt and score its extractor's answers, updating `table`. Yield each new batch."""
    unscored = dict(extractors)
    if isinstance(model, ReplyEnumerator):
        for temperatures, prompts in _group_unexplored(table, budget).items():
            for start in range(0, len(prompts), ENUMERATION_BATCH_SIZE):
                batch = prompts[start : start + ENUMERATION_BATCH_SIZE]
                for index, enumerations in model.explore(batch, temperatures, UNEXPLORED_BOUND, budget):
                    for temperature, enumeration in zip(temperatures, enumerations, strict=True):
                        entry = table[batch[index]][temperature]
                        entry.enumerated = {reply: math.log(p) for reply, p in enumeration.replies.items()}
                        entry.budget = budget
                        yield ProbabilityBatch(batch[index], temperature, budget, entry.enumerated)
                yield from _score_replies(model, table, {m: unscored.pop(m) for m in batch}, decline_reply)
    yield from _score_replies(model, table, unscored, decline_reply)


def _group_unexplored(table: ProbabilityTable, budget: int) -> dict[tuple[float, ...], list[Messages]]:
    """Group the prompts by the temperatures at which an enumeration with `budget` would add replies."""

    def is_explored(entry: ReplyLogProbabilities) -> bool:
        return entry.budget >= budget or 1 - sum(map(math.exp, entry.enumerated.values())) <= UNEXPLORED_BOUND

    groups = defaultdict(list)
    for messages, entries in table.items():
        if temperatures := tuple(t for t, entry in entries.items() if not is_explored(entry)):
            groups[temperatures].append(messages)
    return groups


def _score_replies(
    model: ReplyScorer,
    table: ProbabilityTable,
    extractors: Mapping[Messages, AnswerExtractor],
    decline_reply: str,
) -> Iterator[ProbabilityBatch]:
    """Make one model call for all prompts that lack scores at the same temperatures."""
    list_forms, sort_replies = cache(list_answer_forms), cache(sorted)  # prompts often share their replies
    groups: dict[tuple[float, ...], dict[Messages, list[str]]] = defaultdict(dict)
    for messages, extractor in extractors.items():
        if not extractor.answers:
            continue
        forms, missing = list_forms(extractor.answers), {}
        for temperature, entry in table[messages].items():
            styles = detect_styles(entry.enumerated, extractor) if entry.budget else COMMON_STYLES
            variants = {*build_reply_variants(forms, styles), decline_reply, f"{decline_reply}."}
            if replies := variants - entry.scored.keys():
                missing[temperature] = replies
        if missing:
            groups[tuple(missing)][messages] = sort_replies(frozenset().union(*missing.values()))
    for temperatures, group in groups.items():
        prompts, reply_sets = list(group), list(group.values())
        for index, scores in model.score_reply_sets(prompts, reply_sets, temperatures):
            for temperature, row in zip(temperatures, scores, strict=True):
                scored = dict(zip(reply_sets[index], row, strict=True))
                table[prompts[index]][temperature].scored |= scored
                yield ProbabilityBatch(prompts[index], temperature, 0, scored)
