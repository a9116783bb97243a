"""Plan an open-ended request as a tree of topics and situations, crossed with style facets."""

import math
from collections import Counter

from pydantic import BaseModel, Field

from core.backends.base import Backend, Message, ModelInfo
from core.backends.structured_output import generate_structured
from core.embedding.encoder import ENGLISH_ENCODER
from core.embedding.texts import select_encoder
from core.hashing import compute_content_key
from core.planning.tree_growth import EXAMPLE_TOPICS, SITUATIONS, TOPICS, TreePlanner, split_leaves
from core.progress import Monitor
from core.prompt.carry_over import carry_over_edits
from core.prompt.model import Facet, Option, PromptSpec, Stratum
from core.prompt.tree import LEVEL_NAMES, add_children, get_depth, list_leaves, list_nodes
from core.templates import hash_templates, render_template

DEFAULT_ROW_COUNT = 100
MAX_PLANNED_LEAVES = 1_000  # a longer run splits the leaves whose rows repeat
MAX_FLAT_LEAVES = 12  # more leaves under one node are grouped by topic
MAX_TOPICS, MAX_SITUATIONS = 40, 8
MIN_LEAF_SHARE = 0.5  # of the target count; below it, the tree gets another level
ADDED_TOPIC_SHARE = 0.25
STYLE_OPTIONS = {
    "Length": {"very short": 3, "typical": 1},
    "Wording": {"simple and natural": 3, "informal": 1},
}
MAX_LANGUAGE_TOKENS = 24


class Language(BaseModel):
    language: str = Field(max_length=40)


def compute_tree_key(base: PromptSpec, info: ModelInfo, *settings: object) -> str:
    """Return the cache key of `plan_tree`'s results for all seeds."""
    templates = hash_templates("tree_topics", "tree_situations", "tree_situations_example", "tree_scope")
    retained = carry_over_edits(PromptSpec(request=base.request), base)
    return compute_content_key(retained.to_json(), info.name, info.revision, templates, *settings)


def plan_tree(backend: Backend, base: PromptSpec, row_count: int, seed: int, monitor: Monitor) -> PromptSpec:
    """Return a tree of about one leaf per row, under the pinned facets of `base` and with its settings."""
    prompt = carry_over_edits(_build_style_prompt(base.request), base).replace(may_decline=False)
    if not prompt.wording.language:
        language = _detect_language(backend, prompt, seed)
        prompt = prompt.replace(wording=prompt.wording.replace(language=language))
    leaf_count = min(row_count, MAX_PLANNED_LEAVES)
    targets = {path: max(2, round(leaf_count * share)) for path, share in _list_roots(prompt).items()}
    planner, kept_ids = TreePlanner(backend, base.request, seed, monitor), {f.id for f in prompt.facets}

    topic_counts = {
        path: min(round(2 * math.sqrt(count)), MAX_TOPICS) if count > MAX_FLAT_LEAVES else count
        for path, count in targets.items()
        if count > MAX_FLAT_LEAVES or not path
    }
    if prompt.examples and () in topic_counts:  # up to half of the topics come from the examples
        count = min(len(prompt.examples), topic_counts[()] // 2)
        prompt = add_children(
            prompt, planner.list_children(prompt, {(): count}, EXAMPLE_TOPICS, max_rounds=1)
        )
        topic_counts[()] -= len(list_leaves(prompt))
    prompt = add_children(prompt, planner.list_children(prompt, topic_counts, TOPICS))
    for depth in range(1, len(LEVEL_NAMES)):
        counts: dict[Stratum, int] = {}
        for root, target in targets.items():
            paths = [leaf.path for leaf in list_leaves(prompt) if leaf.path[: len(root)] == root] or [root]
            if paths == [root] and depth == 1:
                counts[root] = min(target, MAX_FLAT_LEAVES)
            elif paths != [root] and len(paths) < MIN_LEAF_SHARE * target:
                counts |= dict.fromkeys(paths, min(math.ceil(target / len(paths)), MAX_SITUATIONS))
        grown = add_children(prompt, planner.list_children(prompt, counts, SITUATIONS))
        if grown == prompt:
            break
        prompt = grown
    return _weight_by_leaf_count(prompt, kept_ids)


def add_topics(backend: Backend, prompt: PromptSpec, seed: int, monitor: Monitor) -> PromptSpec:
    """Extend each unpinned list of topics by `ADDED_TOPIC_SHARE`, with situations if its topics have them."""
    planner, nodes = TreePlanner(backend, prompt.request, seed, monitor), list_nodes(prompt)
    topics = [node for node in nodes if get_depth(prompt, node.path) == 1]
    sizes = Counter(node.path[:-1] for node in topics if not prompt.get_facet(node.path[-1][0]).pinned)
    counts = {path: math.ceil(size * ADDED_TOPIC_SHARE) for path, size in sizes.items()}
    nested_roots = {node.path[:-1] for node in topics if not node.is_leaf}
    for kind, roots in ((TOPICS, nested_roots), (SITUATIONS, counts.keys() - nested_roots)):
        selected = {path: count for path, count in counts.items() if path in roots}
        prompt = add_children(prompt, planner.list_children(prompt, selected, kind))
    known_paths = {node.path for node in nodes}
    paths = [n.path for n in list_leaves(prompt) if n.path not in known_paths and n.path[:-1] in nested_roots]
    return split_leaves(backend, prompt, paths, seed, monitor)


def _detect_language(backend: Backend, prompt: PromptSpec, seed: int) -> str:
    """Return the replies' language, or "" for English. A small model writes English unless it is named."""
    if select_encoder([request := prompt.render_request(prompt.request)]) is ENGLISH_ENCODER:
        return ""
    [response] = generate_structured(
        backend,
        {"tree/language": (Message("user", render_template("tree_language", request=request)),)},
        Language,
        max_tokens=MAX_LANGUAGE_TOKENS,
        temperature=0,
        seed=seed,
        fallback=Language(language=""),
    ).values()
    return "" if response.language.casefold() == "english" else response.language


def _build_style_prompt(request: str) -> PromptSpec:
    """These facets suit any text, and name no word that a reply would repeat."""
    facets = (
        Facet(
            name=name,
            options=tuple(Option(label=x, text=f"{name}: {x}", weight=w) for x, w in weights.items()),
        )
        for name, weights in STYLE_OPTIONS.items()
    )
    return PromptSpec(request=request, facets=tuple(facets))


def _list_roots(prompt: PromptSpec) -> dict[Stratum, float]:
    """Return the paths to grow under, with their shares: the first pinned facet's deepest options."""
    roots: dict[Stratum, float] = {(): 1.0}
    pinned_ids = {facet.id for facet in prompt.facets if facet.pinned}
    for facet in reversed(prompt.facets):
        if facet.id in pinned_ids and facet.parent:
            pinned_ids.add(facet.parent.facet)
    for facet in prompt.get_active_facets():
        parent = (facet.parent.facet, facet.parent.option) if facet.parent else None
        path = next((path for path in roots if (path[-1] if path else None) == parent), None)
        if facet.id in pinned_ids and path is not None:
            total = roots.pop(path)
            roots |= {(*path, (facet.id, o)): total * s for o, s in facet.get_target_shares().items() if s}
    return roots


def _weight_by_leaf_count(prompt: PromptSpec, kept_ids: set[str]) -> PromptSpec:
    """Give the new leaves under one root equal shares, so that a run draws each before it repeats any."""
    counts = Counter(pair for leaf in list_leaves(prompt) for pair in leaf.path)
    facets = [
        facet
        if facet.id in kept_ids
        else facet.replace(options=[o.replace(weight=counts[facet.id, o.id]) for o in facet.options])
        for facet in prompt.facets
    ]
    return prompt.replace(facets=facets)
