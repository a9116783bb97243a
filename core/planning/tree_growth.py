"""Have the planner list the children of tree nodes, in short parallel calls that share a long prefix."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from pydantic import create_model

from core.backends.base import Backend, Message, Messages
from core.backends.structured_output import declare_list_length, generate_structured
from core.hashing import compute_content_key
from core.planning.option_selection import OptionSelector, clean_options
from core.progress import Monitor
from core.prompt.model import PromptSpec, Stratum
from core.prompt.tree import add_children, list_nodes
from core.templates import render_template

TOKENS_PER_OPTION = 40
EXTRA_OPTIONS = 2  # in each list, so that the most distinct ones can be selected
MAX_SHOWN_OPTIONS = 80
LABELLED_COSINE_MARGIN = 0.13  # the options under one pinned label all resemble it, and so each other


class ListKind(NamedTuple):
    key: str  # of the reply's list, and in the template's name
    temperature: float
    max_cosine: float  # above it, two options mean the same
    surplus: float  # candidates per option
    angles: tuple[str, ...] = ("",)  # one call each; repeating one prompt would repeat its list
    example: str = ""  # the template of the turns that precede the call's own
    shows_examples: bool = True  # the user's

    @property
    def stage(self) -> str:
        return f"Listing {self.key}"


TOPIC_ANGLES = (
    "the most common subjects",
    "physical objects, products and places",
    "problems and things that go wrong",
    "everyday activities and events",
)
# A small model that sees examples lists only their topics.
TOPICS = ListKind("topics", 0.7, 0.62, 2.0, TOPIC_ANGLES, shows_examples=False)
EXAMPLE_TOPICS = ListKind("topics", 0.7, 0.62, 1.0, ("the subjects of the examples, one for each",))
SITUATIONS = ListKind("situations", 0.8, 0.72, 1.0, example="tree_situations_example")
TREE_STAGES = (TOPICS.stage, SITUATIONS.stage)


class TreePlanner:
    def __init__(self, backend: Backend, request: str, seed: int, monitor: Monitor) -> None:
        self._backend, self._seed, self._monitor = backend, seed, monitor
        self._selector = OptionSelector(request, monitor)

    def list_children(
        self, prompt: PromptSpec, counts: Mapping[Stratum, int], kind: ListKind, max_rounds: int = 2
    ) -> dict[Stratum, list[str]]:
        """Return up to `counts[path]` new labels for each path. A path with under half is asked again."""
        nodes = list_nodes(prompt)
        existing: dict[Stratum, list[str]] = {}  # by pinned options, under each of which a label may recur
        for node in nodes:
            if prompt.get_facet(node.path[-1][0]).level:
                existing.setdefault(_get_pinned_path(prompt, node.path), []).append(node.labels[-1])
        known = {path: [n.labels[-1] for n in nodes if n.path[:-1] == path] for path in counts}
        children: dict[Stratum, list[str]] = {path: [] for path in counts}
        pending = dict(counts)
        for round_index in range(max_rounds):
            shown = {path: known[path] + children[path] for path in pending}
            for path, candidates in self._generate_lists(prompt, pending, shown, kind, round_index).items():
                scope = existing.setdefault(pinned_path := _get_pinned_path(prompt, path), [])
                max_cosine = kind.max_cosine + LABELLED_COSINE_MARGIN * bool(pinned_path)
                candidates = self._select_within_pins(prompt, path, candidates)
                if kind is SITUATIONS:
                    candidates = self._selector.select_near_examples(candidates, prompt.examples)
                selected = self._selector.select_distinct(candidates, scope, pending[path], max_cosine)
                children[path] += selected
                scope += selected
            pending = {
                path: count - len(children[path])
                for path, count in counts.items()
                if len(children[path]) < max(2, count / 2)
            }
        return children

    def _select_within_pins(self, prompt: PromptSpec, path: Stratum, candidates: list[str]) -> list[str]:
        for facet_id, option_id in _get_pinned_path(prompt, path):
            labels = {o.id: o.display_name.replace("_", " ") for o in prompt.get_facet(facet_id).options}
            candidates = self._selector.select_within_label(
                candidates, labels.pop(option_id), [*labels.values()]
            )
        return candidates

    def _generate_lists(
        self,
        prompt: PromptSpec,
        counts: Mapping[Stratum, int],
        known: Mapping[Stratum, list[str]],
        kind: ListKind,
        round_index: int,
    ) -> dict[Stratum, list[str]]:
        """Return each path's cleaned candidates, which repeat if several calls list them."""
        if not counts:
            return {}
        length = math.ceil(max(counts.values()) * kind.surplus / len(kind.angles)) + EXTRA_OPTIONS
        example = (
            [Message(*turn) for turn in json.loads(render_template(kind.example))] if kind.example else []
        )
        shown_prompt = prompt if kind.shows_examples else prompt.model_copy(update={"examples": ()})
        chats: dict[str, Messages] = {}
        keys: dict[Stratum, list[str]] = {path: [] for path in counts}
        for path, angle in product(counts, kind.angles):
            text = render_template(
                f"tree_{kind.key}",
                request=shown_prompt.render_request(prompt.request),
                language=prompt.wording.language,
                count=length,
                conditions=prompt.get_conditions(path),
                is_labelled=bool(_get_pinned_path(prompt, path)),
                # A small model copies the options that it is told to avoid.
                known=[] if self._backend.info.slow else known[path][-MAX_SHOWN_OPTIONS:],
                angle=angle,
            )
            keys[path].append(
                key := f"tree/{kind.key}/{compute_content_key(self._seed, round_index, path, text)}"
            )
            chats[key] = (*example, Message("user", text))
        fields = {kind.key: (list[str], declare_list_length(length))}
        response_model = create_model(kind.key.title(), **fields)  # type: ignore[call-overload]
        self._monitor.set_stage(kind.stage, 0, len(chats))
        responses = generate_structured(
            self._backend,
            chats,
            response_model,
            max_tokens=TOKENS_PER_OPTION * (length + 1),
            temperature=kind.temperature,
            seed=self._seed,
            on_progress=self._monitor.set_completed,
            fallback=response_model(**{kind.key: []}),
        )
        lists = {key: clean_options(getattr(response, kind.key)) for key, response in responses.items()}
        return {path: [label for key in keys[path] for label in lists[key]] for path in counts}


def split_leaves(
    backend: Backend,
    prompt: PromptSpec,
    paths: Sequence[Stratum],
    seed: int,
    monitor: Monitor,
    child_count: int = 4,
) -> PromptSpec:
    """Add up to `child_count` children under the leaf at each of `paths`. Existing ids and shares are kept.

    A leaf for which the planner finds fewer than two new children stays a leaf. Call ids include `seed`.
    """
    planner = TreePlanner(backend, prompt.request, seed, monitor)
    counts = dict.fromkeys(paths, child_count)
    return add_children(prompt, planner.list_children(prompt, counts, SITUATIONS, max_rounds=1))


def _get_pinned_path(prompt: PromptSpec, path: Stratum) -> Stratum:
    """Return the options of `path` that are above the tree's first level."""
    return tuple(pair for pair in path if not prompt.get_facet(pair[0]).level)
