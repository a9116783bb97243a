"""Plan a prompt that has an active property, proposing again if the planner drops every one.

A small planner often restates the request or singles out one answer, so that each property is one-sided, or
its examples fail their check. Brainstorming is sampled, so another seed gives other properties.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce

from core.answers.normalization import normalize_answer
from core.backends.base import Backend
from core.backends.wrappers import ScopedBackend
from core.errors import UnreadableReplyError
from core.planning.brainstorm import ReasoningLength
from core.planning.estimation import MAX_SELECTED_PROPERTIES
from core.planning.pipeline import MIN_ONE_SIDED_OFFSET, plan_prompt
from core.progress import Monitor
from core.prompt.edits import replace_facet
from core.prompt.model import Facet, FacetState, PromptSpec
from core.seeds import derive_seed

MAX_PROPOSALS = 3
FALLBACK_NOTE = "Kept as a fallback, without review. The failed check was:"


def plan_with_retries(
    backend: Backend,
    request: str,
    length: ReasoningLength,
    seed: int,
    monitor: Monitor,
    check_proposal: Callable[[Backend, PromptSpec], PromptSpec] = lambda backend, proposal: proposal,
) -> tuple[PromptSpec, str]:
    """Return the first proposal with an active facet after `check_proposal`, or a fallback and a warning.

    Raise `UnreadableReplyError` if there is no fallback either. Resuming would replay the same replies.
    """
    proposals = [check_proposal(backend, plan_prompt(backend, request, length, seed, monitor))]
    for number in range(2, MAX_PROPOSALS + 1):
        if not proposals[-1].get_active_facets():
            scoped = ScopedBackend(backend, suffix=f"#proposal {number}")
            with suppress(UnreadableReplyError):  # an earlier proposal may still hold a fallback
                proposal = plan_prompt(scoped, request, length, derive_seed(seed, number), monitor)
                proposals.append(check_proposal(scoped, proposal))
    if proposals[-1].get_active_facets():
        return proposals[-1], ""

    problem = f"No property from {backend.info.name} passed the checks in {MAX_PROPOSALS} proposals."
    prompt = max(proposals, key=lambda proposal: len(_select_fallbacks(proposal)))
    if not (fallbacks := _select_fallbacks(prompt)):
        facets = [facet for proposal in proposals for facet in proposal.facets]
        raise UnreadableReplyError(
            f"{problem} Reword the request, choose a stronger planner, or write the properties yourself.",
            "\n".join(f"{facet.options[0].text} ({facet.reasoning.splitlines()[0]})" for facet in facets),
        )
    warning = f"{problem} The most balanced ones are active as a fallback: review them before sampling."
    return reduce(replace_facet, fallbacks, prompt), warning


def _select_fallbacks(prompt: PromptSpec) -> list[Facet]:
    """Return the most balanced distinct properties that split the answers, activated."""
    fallbacks: dict[frozenset[str], Facet] = {}  # by normalized sentences
    for facet in sorted(prompt.facets, key=_get_offset):
        sentences = frozenset(normalize_answer(option.text) for option in facet.options)
        if len(sentences) == 2 and _get_offset(facet) < MIN_ONE_SIDED_OFFSET:
            reasoning = FALLBACK_NOTE + facet.reasoning.removeprefix("Dropped:")
            fallbacks.setdefault(sentences, facet.replace(state=FacetState.ACTIVE, reasoning=reasoning))
    return list(fallbacks.values())[:MAX_SELECTED_PROPERTIES]


def _get_offset(facet: Facet) -> int:
    """Return the distance of a True/False property's share from 50%, in percentage points."""
    return abs(round(100 * facet.options[0].weight) - 50)
