"""Hold the strata that a calibration may use, and build a prompt from their weights."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from functools import reduce
from itertools import chain, compress
from typing import NamedTuple

from core.answers.answer_set import Answer
from core.backends.base import Messages
from core.calibration.first_letter import PROPOSED_LETTER_MARKER, format_initial_condition, get_initial
from core.errors import InputError
from core.limits import MAX_FACETS, MAX_OPTIONS
from core.prompt.distribution import StratumDistribution
from core.prompt.edits import count_crossed_facets, make_unique_name, remove_facet
from core.prompt.model import Facet, FacetState, Option, PromptSpec, Stratum, StratumEntry

# Never reword the markers: they identify calibration's changes in the `reasoning` of saved prompts.
FACET_MARKERS = {
    "First letter": "Added by calibration. It needs no model.",
    "Clue": "Added by calibration. Each clue was written for an answer that the other strata starved.",
}
AUTOMATIC_MARKERS = {*FACET_MARKERS.values(), PROPOSED_LETTER_MARKER}
DROPPED_MARKER = "Dropped: calibration gave it no weight."
PADDING_OPTION = Option(text="Any answer will do.", label="Any", weight=0)  # a facet needs two options
MAX_INPUT_FACETS = MAX_FACETS - len(FACET_MARKERS)
MAX_BASE_STRATA = 24
MAX_PROMPT_STRATA = 8


class StratumKind(StrEnum):
    BASE = auto()
    PROPERTY = auto()  # from the input prompt's facets
    LETTER = auto()
    CLUE = auto()


class StratumOrigin(NamedTuple):
    kind: StratumKind
    target_answer: str | None = None  # the underrepresented answer that the stratum was added for


ConstraintGroup = tuple[Stratum, tuple[bool, ...]]  # the pinned options, and which overrides apply


def remove_calibration(prompt: PromptSpec) -> PromptSpec:
    """Restore the facets that a calibration dropped, and remove the letters and clues that no edit uses."""
    used_ids = {facet.id for facet in prompt.facets if facet.pinned}
    used_ids |= {facet.parent.facet for facet in prompt.facets if facet.parent}
    used_ids |= {facet_id for override in prompt.overrides for facet_id in override.when}
    marked_ids = [facet.id for facet in prompt.facets if facet.reasoning in AUTOMATIC_MARKERS]
    prompt = reduce(remove_facet, [f for f in marked_ids if f not in used_ids], prompt)
    if not prompt.fitted:
        return prompt
    facets = [
        facet.replace(state=FacetState.ACTIVE, reasoning=facet.reasoning.removeprefix(DROPPED_MARKER).strip())
        if facet.state is FacetState.DROPPED and facet.reasoning.startswith(DROPPED_MARKER)
        else facet
        for facet in prompt.facets
    ]
    return prompt.replace(facets=facets, strata=(), fitted=None)


class StrataPool:
    """Every stratum extends a base stratum: the fewest conditions that the pins and overrides require."""

    def __init__(self, prompt: PromptSpec) -> None:
        self.prompt = prompt = remove_calibration(prompt)
        if (facet_count := count_crossed_facets(prompt)) > MAX_INPUT_FACETS:
            raise InputError(
                f"Calibration adds {len(FACET_MARKERS)} facets, so the prompt may have at most "
                f"{MAX_INPUT_FACETS}, including dropped ones; it has {facet_count}. Remove some."
            )
        self._distribution = distribution = StratumDistribution(prompt)
        self.get_pinned_options = distribution.get_pinned_options
        self.origins: dict[Stratum, StratumOrigin] = {}  # of the measured strata
        self.pins_by_answer: dict[str, Stratum] = {}
        self.common_word = ""  # that most answers start with, and that their initials skip

        used_names = {name for facet in prompt.facets for name in (facet.id, facet.name)}
        self.letter_facet_id, self._clue_facet_id = (make_unique_name(n, used_names) for n in FACET_MARKERS)
        self.clues: dict[str, str] = {}
        self._added_options = {self.letter_facet_id: dict[str, str](), self._clue_facet_id: self.clues}
        facets_by_reasoning = {facet.reasoning: facet for facet in distribution.facets.values()}
        letter_facet, clue_facet = map(facets_by_reasoning.get, FACET_MARKERS.values())
        self._letter_facet = letter_facet or facets_by_reasoning.get(PROPOSED_LETTER_MARKER)
        self.existing_clues = [option.text for option in clue_facet.options] if clue_facet else []
        if self._letter_facet:  # a second letter facet would contradict it, or bypass its overrides
            self.letter_facet_id = self._letter_facet.id

        self._overrides = [o for o in prompt.overrides if o.when.keys() <= distribution.facets.keys()]
        fixed_ids = {facet.id for facet in distribution.facets.values() if facet.pinned}
        fixed_ids |= {facet_id for o in self._overrides if o.share for facet_id in o.when}
        joint = distribution.compute_joint(distribution.include_ancestors(fixed_ids), MAX_BASE_STRATA + 1)
        if len(joint) > MAX_BASE_STRATA:
            raise InputError(
                f"The pinned facets and weight overrides make over {MAX_BASE_STRATA} combinations, each of "
                "which needs its own strata. Unpin a facet or remove an override before calibrating."
            )
        self.group_shares: dict[ConstraintGroup, float] = defaultdict(float)
        self.pinned_shares: dict[Stratum, float] = defaultdict(float)
        base_strata = {}
        for stratum, share in joint.items():
            pinned, matches = group = self.get_group(stratum)
            self.group_shares[group] += share
            self.pinned_shares[pinned] += share
            overridden_ids = (f for override in compress(self._overrides, matches) for f in override.when)
            ids = distribution.include_ancestors(overridden_ids)
            base_strata[group] = tuple(pair for pair in stratum if pair in pinned or pair[0] in ids)
        self.base_strata = list(base_strata.values())
        self.is_pinned = any(self.pinned_shares)

    def get_group(self, stratum: Stratum) -> ConstraintGroup:
        matches = tuple(override.when.items() <= dict(stratum).items() for override in self._overrides)
        return self.get_pinned_options(stratum), matches

    def get_initial(self, answer: str) -> str | None:
        return get_initial(answer, self.common_word)

    def get_condition(self, facet_id: str, option_id: str) -> str:
        if facet_id in self._added_options:
            return self._added_options[facet_id][option_id]
        return self.prompt.get_facet(facet_id).get_option(option_id).text

    def get_conditions(self, stratum: Stratum) -> list[str]:
        return [self.get_condition(*pair) for pair in stratum]

    def build_messages(self, stratum: Stratum) -> Messages:
        return self.prompt.build_messages_with_conditions(self.get_conditions(stratum))

    def get_zero_weight_options(self) -> list[Stratum]:
        """Return the options pinned at zero, each with its parent option."""
        return [
            (*([(facet.parent.facet, facet.parent.option)] if facet.parent else ()), (facet.id, option_id))
            for facet in self._distribution.facets.values()
            for option_id, share in facet.get_draw_shares().items()
            if facet.pinned and not share
        ]

    def list_prompt_strata(self) -> list[Stratum]:
        """Return the input prompt's highest-weight strata, and one stratum per option."""
        top_strata = self._distribution.enumerate_strata(MAX_PROMPT_STRATA)
        return self.extend_base_strata([*top_strata, *self._list_option_strata()])

    def _list_option_strata(self) -> Iterable[Stratum]:
        """Yield each option of nonzero weight, together with the parent options that it depends on."""
        distribution = self._distribution
        for facet_id in distribution.facets:
            strata = distribution.compute_joint(distribution.include_ancestors([facet_id]))
            yield from (stratum for stratum in strata if facet_id in dict(stratum))

    def restore_strata(self, origins: Mapping[Stratum, StratumOrigin]) -> None:
        """Add the strata that an earlier pool of the same prompt measured, with their letters and clues."""
        self.origins |= origins
        for facet_id, option_id in chain.from_iterable(origins):
            if facet_id == self.letter_facet_id:
                self.add_letter_option(option_id)
            elif facet_id == self._clue_facet_id:
                self.add_clue_option(option_id)

    def add_letter_option(self, initial: str | None) -> Stratum:
        """Return the option as a stratum, which is empty if the facet lacks the option and cannot add it."""
        if facet := self._letter_facet:
            return tuple((facet.id, o.id) for o in facet.options if o.id == initial and o.weight)
        letters = self._added_options[self.letter_facet_id]
        if initial and len(letters) < MAX_OPTIONS:
            letters[initial] = format_initial_condition(initial)
        return ((self.letter_facet_id, initial),) if initial and initial in letters else ()

    def add_clue_option(self, clue: str) -> Stratum:
        self.clues[clue] = clue
        return ((self._clue_facet_id, clue),)

    def extend_base_strata(self, extensions: Iterable[Stratum]) -> list[Stratum]:
        """Combine each extension with each compatible base stratum. Omit measured and forbidden strata."""
        facet_ids = [*(facet.id for facet in self.prompt.facets), *self._added_options]
        combined = (
            tuple(sorted({*base, *extension}, key=lambda pair: facet_ids.index(pair[0])))
            for extension in extensions
            for base in self.base_strata
        )
        consistent = (s for s in dict.fromkeys(combined) if len(dict(s)) == len(s))
        return [s for s in consistent if self.get_group(s) in self.group_shares and s not in self.origins]

    def build_prompt(self, weights: Mapping[Stratum, float], reasons: Mapping[Stratum, str]) -> PromptSpec:
        shares: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for stratum, weight in weights.items():
            for facet_id, option_id in stratum:
                shares[facet_id][option_id] += weight
        facets = [facet if facet.id in shares else self._drop_facet(facet) for facet in self.prompt.facets]
        for facet_id, marker in zip(self._added_options, FACET_MARKERS.values(), strict=True):
            options = [
                Option(text=self.get_condition(facet_id, label), label=label, weight=_round_share(share))
                for label, share in sorted(shares[facet_id].items())
            ]
            if options:
                padded = (*options, PADDING_OPTION)[: max(2, len(options))]
                facets.append(Facet(name=facet_id, options=padded, reasoning=marker))
        entries = [
            StratumEntry(weight=_round_share(weight), fix=dict(stratum), reason=reasons[stratum])
            for stratum, weight in sorted(weights.items(), key=lambda item: -item[1])
        ]
        return self.prompt.replace(facets=facets, strata=entries)

    def _drop_facet(self, facet: Facet) -> Facet:
        """Mark an unused facet as dropped unless it is pinned or a parent."""
        if facet.state is not FacetState.ACTIVE or facet.pinned:
            return facet
        if any(child.parent and child.parent.facet == facet.id for child in self.prompt.facets):
            return facet
        reasoning = f"{DROPPED_MARKER}\n{facet.reasoning}".strip()
        return facet.replace(state=FacetState.DROPPED, reasoning=reasoning)


def select_matching_strata(
    prompt: PromptSpec, strata: Iterable[Stratum], answer: Answer, common_word: str
) -> list[Stratum]:
    """Return the `strata` that have the initial of a spelling of `answer`, or neither letter nor clue."""
    spellings = (answer.name, *answer.aliases)
    initials = {get_initial(spelling, word) for spelling in spellings for word in ("", common_word)}
    automatic_ids = {facet.id for facet in prompt.facets if facet.reasoning in AUTOMATIC_MARKERS}
    options = {s: [option for facet_id, option in s if facet_id in automatic_ids] for s in strata}
    return [stratum for stratum, ids in options.items() if not ids or not initials.isdisjoint(ids)]


def _round_share(share: float) -> float:
    return float(f"{share:.4g}")
