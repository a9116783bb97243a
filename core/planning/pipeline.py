"""The paper's stages 1 and 2: plan a prompt for a request, with the reasoning for each property."""

import hashlib
from collections.abc import Sequence
from statistics import median

from core.backends.base import Backend, ModelInfo
from core.planning.brainstorm import Idea, ReasoningLength, brainstorm_properties
from core.planning.estimation import PropertyReview, forecast_shares, review_properties
from core.progress import Monitor
from core.prompt.edits import build_binary_facet, make_unique_name
from core.prompt.model import Facet, FacetState, PromptSpec

CHECK_STAGE = "Testing the properties on real answers"
PLANNING_STAGES = (
    "Brainstorming properties",
    "Forecasting each property's share",
    "Reviewing the properties",
    CHECK_STAGE,
)
NOT_PREFERRED_REASON = "The review preferred other properties."
RESERVE_REASON = f"Dropped: {NOT_PREFERRED_REASON}"  # such a property may replace one that fails its test
# In every plan key. Change it if a change to the templates should invalidate the cached plans.
PLAN_REVISION = "a6fa83428f322aea0fee18a797f320ae25c98e26f6f3fb07c33d31c6369eecdd"
SHORT_ANSWER_TOKENS = 40
SHORT_EXAMPLE_WORDS = 5
MAX_BALANCED_OFFSET, MIN_ONE_SIDED_OFFSET = 25, 45  # percentage points from 50%


def compute_plan_key(
    request: str, info: ModelInfo, base_url: str | None, length: ReasoningLength, seed: int | None = None
) -> str:
    """Return the cache key of an untested plan, or without a `seed`, of the tested plans of all seeds.

    With a `seed` the key is part of stored call ids, so its layout may not change.
    """
    identity: tuple[object, ...] = (
        request,
        info.name,
        base_url,
        info.revision,
        length.value,
        PLAN_REVISION,
        "tested",
    )
    if seed is not None:
        identity = (request, info, base_url, length.value, seed, PLAN_REVISION)
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    return digest if seed is None else f"plan/{digest[:16]}"


def plan_prompt(
    backend: Backend, request: str, length: ReasoningLength, seed: int, monitor: Monitor
) -> PromptSpec:
    """Make a single proposal, as in the paper. All its properties may be dropped."""
    monitor.set_stage(PLANNING_STAGES[0])
    brainstorm = brainstorm_properties(backend, request, length, seed)
    ideas = brainstorm.properties

    # Flawed properties are forecast too, so that each has an estimate if it is activated later.
    monitor.set_stage(PLANNING_STAGES[1], 0, len(ideas))
    forecasts = forecast_shares(backend, request, ideas, length, seed, monitor)

    monitor.set_stage(PLANNING_STAGES[2])
    estimates = {k: (idea, forecasts[k].percent) for k, idea in enumerate(ideas) if not idea.find_flaw()}
    review_list = review_properties(backend, request, list(estimates.values()), length, seed)
    reviews = dict(zip(estimates, review_list, strict=True))
    drop_reasons = dict(
        zip(reviews, _get_drop_reasons([ideas[k] for k in reviews], review_list), strict=True)
    )

    facets: list[Facet] = []
    for index, (idea, forecast) in enumerate(zip(ideas, forecasts, strict=True)):
        review, drop_reason = reviews.get(index), drop_reasons.get(index, idea.find_flaw())
        notes = [
            f"Dropped: {drop_reason}" if drop_reason else "",
            f"Examples: {idea.yes_example} (true), {idea.no_example} (false).",
            f"Forecast, {forecast.percent}%: {forecast.format_explanation()}",
            f"Review, {review.percent}%: {review.comment}" if review else "",
        ]
        name = make_unique_name(idea.question.strip(), {facet.name for facet in facets})
        share = (review or forecast).percent / 100
        facet = build_binary_facet(name, idea.if_yes, idea.if_no, share, "\n".join(filter(None, notes)))
        facets.append(facet.replace(state=FacetState.DROPPED) if drop_reason else facet)
    prompt = PromptSpec(request=request, facets=tuple(facets))
    # A small model also calls a sentence "a few words", so its examples must be short too.
    word_count = median(len(text.split()) for idea in ideas for text in (idea.yes_example, idea.no_example))
    is_short = brainstorm.answer_length == "a few words" and word_count <= SHORT_EXAMPLE_WORDS
    return prompt.replace(max_tokens=SHORT_ANSWER_TOKENS) if is_short else prompt


def _get_drop_reasons(ideas: Sequence[Idea], reviews: Sequence[PropertyReview]) -> list[str | None]:
    """Keep as many as the review selected, replacing a redundant or unbalanced one by the most balanced."""

    def rank_property(index: int) -> tuple[bool, int]:
        offset = abs(reviews[index].percent - 50)
        return not (reviews[index].selected and offset <= MAX_BALANCED_OFFSET), offset

    split_ids: list[int] = []  # the index of the first property that makes the same split
    for index, review in enumerate(reviews):
        split_ids.append(index if review.duplicate_of is None else split_ids[review.duplicate_of])
    target_count = sum(review.selected for review in reviews)
    selected: dict[int, Idea] = {}  # by split id
    reasons: list[str | None] = [None] * len(ideas)
    for index in sorted(range(len(ideas)), key=rank_property):
        if split_ids[index] in selected:
            reasons[index] = f"It makes the same split as “{selected[split_ids[index]].question}”"
        elif abs(reviews[index].percent - 50) >= MIN_ONE_SIDED_OFFSET:
            reasons[index] = "Nearly all the answers fall on one side."
        elif len(selected) == target_count:
            reasons[index] = NOT_PREFERRED_REASON
        else:
            selected[split_ids[index]] = ideas[index]
    return reasons
