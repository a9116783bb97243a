"""The probabilistic prompt (paper §3.4), and its file format."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    StringConstraints,
    model_serializer,
    model_validator,
)

from core.backends.base import Message, Messages
from core.errors import InputError
from core.frozen_model import FrozenModel
from core.inputs.files import UserFile
from core.inputs.numbers import parse_weight
from core.inputs.request_files import validate_request
from core.limits import (
    MAX_ANSWERS,
    MAX_FACETS,
    MAX_OPTIONS,
    MAX_REQUEST_CHARACTERS,
    MAX_TREE_FACETS,
    validate_prompt_size,
)
from core.prompt.wording import EarlierMessages, Wording
from core.templates import render_template

PROMPT_FILE_FORMAT = 1
PROMPT_LEVEL_FIELDS = ("name", "answers", "merges")  # of a prompt file; shared by all versions of a prompt
MAX_EXAMPLES, MAX_SHOWN_EXAMPLES = 100, 20

Stratum = tuple[tuple[str, str], ...]  # (facet id, option id) pairs, in facet order
NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2_000)]
Guidance = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2_000)]
Examples = Annotated[tuple[NonEmptyText, ...], Field(max_length=MAX_EXAMPLES)]
Weight = Annotated[
    float,
    BeforeValidator(lambda w: parse_weight(w, "A weight") if isinstance(w, str) else w),
    Field(ge=0, le=1e100),
]


def _fill_missing_fields(values: Any, **sources: str) -> Any:
    """Default each missing field to the value of its source field."""
    if not isinstance(values, dict):
        return values
    values = dict(values)
    for field, source in sources.items():
        if not values.get(field) and source in values:
            values[field] = values[source]
    return values


def _require_unique(names: Iterable[str], description: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f'Two {description} "{name}". Change one of them.')


class Option(FrozenModel):
    text: NonEmptyText  # the condition that is sent to the model
    weight: Weight
    label: NonEmptyText = ""
    id: NonEmptyText = ""  # stable under rewording; defaults to `label`
    correction: Weight | None = None  # replaces `weight` in draws, to offset uneven adherence
    examples: tuple[NonEmptyText, ...] = Field((), max_length=10)  # answers that a model gave for `text`

    @model_serializer(mode="wrap")
    def _omit_empty_examples(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value or key != "examples"}

    def reword(self, text: str, label: str) -> Self:
        """Another `text` clears the examples, which were given for the previous one."""
        return self.replace(text=text, label=label, examples=self.examples if text == self.text else ())

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: Any) -> Any:
        return _fill_missing_fields(values, label="text", id="label")

    @property
    def display_name(self) -> str:
        """The label, or the text if the label is only "True" or "False"."""
        return self.text if self.label in ("True", "False") else self.label


class FacetState(StrEnum):
    ACTIVE = "active"
    WATCHED = "watched"  # measured, but not sent to the model
    DROPPED = "dropped"


class ParentOption(FrozenModel):
    facet: NonEmptyText
    option: NonEmptyText


class Facet(FrozenModel):
    """A partition of the answers. The paper's True/False property is a facet with two options."""

    name: NonEmptyText
    options: tuple[Option, ...] = Field(min_length=2, max_length=MAX_OPTIONS)
    id: NonEmptyText = ""  # stable under renaming; defaults to `name`
    state: FacetState = FacetState.ACTIVE
    pinned: bool = False
    parent: ParentOption | None = None
    reasoning: str = ""
    level: Annotated[str, StringConstraints(max_length=100)] = ""  # in the topic tree, such as "Topic"

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: Any) -> Any:
        return _fill_missing_fields(values, id="name")

    @model_serializer(mode="wrap")
    def _omit_empty_level(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value or key != "level"}

    @property
    def column_name(self) -> str:
        """The key of this facet's label in a row. The facets of one tree level share it."""
        return self.level or self.name

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        _require_unique((o.label for o in self.options), f'options of "{self.name}" are labelled')
        _require_unique((o.id for o in self.options), f'options of "{self.name}" have the id')
        if not any(o.weight for o in self.options) or not any(self._get_draw_weights()):
            raise InputError(f'Every weight of "{self.name}" is zero. Give at least one option a weight.')
        return self

    def _get_draw_weights(self) -> list[float]:
        return [o.weight if o.correction is None else o.correction for o in self.options]

    def _normalize_weights(self, weights: list[float]) -> dict[str, float]:
        total = sum(weights)
        return {option.id: weight / total for option, weight in zip(self.options, weights, strict=True)}

    def get_target_shares(self) -> dict[str, float]:
        return self._normalize_weights([option.weight for option in self.options])

    def get_draw_shares(self) -> dict[str, float]:
        return self._normalize_weights(self._get_draw_weights())

    def get_option(self, option_id: str) -> Option:
        for option in self.options:
            if option.id == option_id:
                return option
        valid_ids = ", ".join(f'"{option.id}"' for option in self.options)
        raise InputError(f'"{self.name}" has no option "{option_id}". Use one of: {valid_ids}.')

    def applies_to(self, options: Mapping[str, str | None]) -> bool:
        return self.parent is None or options.get(self.parent.facet) == self.parent.option


class StratumEntry(FrozenModel):
    """An entry of the `strata` list. It fixes some facets, draws others, and omits the rest."""

    weight: Weight
    fix: dict[str, str] = Field(default_factory=dict)
    draw: tuple[str, ...] = ()
    reason: str = ""


class ShareOverride(FrozenModel):
    """The share of all draws for the strata that match `when`. Zero forbids them."""

    when: dict[str, str] = Field(min_length=1)
    share: Annotated[Weight, Field(le=1)]


class CalibrationMetadata(FrozenModel):
    """The inputs of a calibration. `candidates` is empty for an open-ended request."""

    model: str
    temperature: float | None = None
    candidates: tuple[NonEmptyText, ...] = Field((), max_length=MAX_ANSWERS)


class PromptSpec(FrozenModel):
    format: Literal[1] = 1
    request: str
    guidance: Guidance = ""  # follows the request, for the planner and the sampler
    examples: Examples = ()  # real rows to resemble; the first `MAX_SHOWN_EXAMPLES` follow the request
    system: str = Field("", max_length=MAX_REQUEST_CHARACTERS)
    messages: EarlierMessages = ()  # sent between the system prompt and the request
    wording: Wording = Wording()
    instruction: str = "Reply with the answer only, without introduction or explanation."
    may_decline: bool = True  # whether the model is told that it may reply "Invalid" to conditions
    max_tokens: int = Field(512, ge=1)
    reply_schema: dict[str, Any] | None = Field(None, alias="schema")
    facets: tuple[Facet, ...] = Field((), max_length=MAX_FACETS + MAX_TREE_FACETS)
    strata: tuple[StratumEntry, ...] = ()
    overrides: tuple[ShareOverride, ...] = ()
    fitted: CalibrationMetadata | None = None
    corrected_for: CalibrationMetadata | None = None  # the sampler for which `Option.correction` was measured

    @model_serializer(mode="wrap")
    def _omit_unset_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional, values = ("guidance", "examples", "messages", "wording", "corrected_for"), serialize(self)
        values["wording"] = {key: text for key, text in values.get("wording", {}).items() if text}
        return {key: value for key, value in values.items() if value or key not in optional}

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        validate_request(self.request)
        _require_unique((facet.name for facet in self.facets), "facets are named")
        _require_unique((facet.id for facet in self.facets), "facets have the id")
        crossed_names = [facet.name for facet in self.facets if not facet.level]
        if len(crossed_names) > MAX_FACETS:
            raise InputError(
                f"There are {len(crossed_names)} facets, over the limit of {MAX_FACETS}. Use fewer."
            )
        _require_unique([*crossed_names, *{f.level for f in self.facets}], "facets or tree levels are named")
        earlier: dict[str, Facet] = {}
        for facet in self.facets:
            if facet.parent:
                parent = earlier.get(facet.parent.facet) or self.get_facet(facet.parent.facet)
                parent.get_option(facet.parent.option)
                if parent.id not in earlier:
                    raise InputError(f'"{facet.name}" depends on "{parent.name}". List it after that facet.')
            earlier[facet.id] = facet
        conditions = (*(entry.fix for entry in self.strata), *(rule.when for rule in self.overrides))
        for facet_id, option_id in dict.fromkeys(pair for options in conditions for pair in options.items()):
            self.get_facet(facet_id).get_option(option_id)
        for facet_id in {facet_id for entry in self.strata for facet_id in entry.draw}:
            self.get_facet(facet_id)
        return self

    def get_facet(self, facet_id: str) -> Facet:
        for facet in self.facets:
            if facet.id == facet_id:
                return facet
        valid_ids = ", ".join(f'"{facet.id}"' for facet in self.facets) or "none"
        raise InputError(f'There is no facet "{facet_id}". The facets are: {valid_ids}.')

    def get_active_facets(self) -> list[Facet]:
        """Return the active facets whose ancestors are all active."""
        active: dict[str, Facet] = {}
        for facet in self.facets:
            if facet.state is FacetState.ACTIVE and (facet.parent is None or facet.parent.facet in active):
                active[facet.id] = facet
        return list(active.values())

    def remove_strata(self) -> Self:
        return self.replace(facets=(), strata=(), overrides=(), fitted=None, corrected_for=None)

    def get_calibration_warning(self, model: str, temperatures: Iterable[float | None]) -> str | None:
        """Return a warning if the weights were tuned for another `model` or other `temperatures`."""
        fitted = self.fitted if self.fitted and self.fitted.candidates else None
        options = (option for facet in self.get_active_facets() for option in facet.options)
        corrected = self.corrected_for if any(o.correction is not None for o in options) else None
        used_temperatures = {*temperatures}
        for source, verb, advice in (
            (fitted, "fitted", "the answers will be less even. Calibrate again for"),
            (corrected, "corrected", "the shares may miss their targets. Audit again with"),
        ):
            if source and (model, used_temperatures) != (source.model, {source.temperature}):
                value = source.temperature
                setting = "its default temperature" if value is None else f"temperature {value:g}"
                return (
                    f"These weights were {verb} for {source.model} at {setting}. With any other model or "
                    f"temperature {advice} the one that you will use."
                )
        return None

    def get_labels(self, stratum: Iterable[tuple[str, str]]) -> dict[str, str]:
        """Return the option labels, keyed by `Facet.column_name`."""
        pairs = ((self.get_facet(facet_id), option_id) for facet_id, option_id in stratum)
        return {facet.column_name: facet.get_option(option_id).label for facet, option_id in pairs}

    def get_conditions(self, stratum: Stratum) -> list[str]:
        return [self.get_facet(facet).get_option(option).text for facet, option in stratum]

    def build_messages(self, stratum: Stratum = ()) -> Messages:
        """Return the paper's Prompt(l). The empty stratum gives the baseline."""
        facets = {pair: self.get_facet(pair[0]) for pair in stratum}
        if not any(facet.level for facet in facets.values()):
            return self.build_messages_with_conditions(self.get_conditions(stratum))
        # Styles come first, for a long shared prefix. Pinned labels come last, where they weigh most.
        ordered = tuple(
            sorted(stratum, key=lambda pair: 1 if facets[pair].level else 2 * facets[pair].pinned)
        )
        return self.build_messages_with_conditions(self.get_conditions(ordered), "tree_answer")

    def build_messages_with_conditions(self, conditions: Sequence[str], template: str = "answer") -> Messages:
        system = [Message("system", self.system)] if self.system else []
        user = Message("user", self.render_user_message(self.request, conditions, template))
        return (*system, *[Message(message.role, message.content) for message in self.messages], user)

    def get_decline_reply(self, stratum: Stratum) -> str | None:
        """Return the reply with which the model may decline `stratum`, or None if it is offered none."""
        return self.wording.get_decline_reply() if self.may_decline and stratum else None

    def render_request(self, request: str) -> str:
        """Return `request`, followed by the guidance and the examples."""
        if not (self.guidance or self.examples):
            return request
        values = {"guidance": self.guidance, "examples": self.examples[:MAX_SHOWN_EXAMPLES]}
        return render_template("request", request=request, wording=self.wording, **values)

    def render_user_message(
        self, request: str, conditions: Sequence[str] = (), template: str = "answer"
    ) -> str:
        # Constrained decoding enforces a schema but does not show it, so its descriptions would be lost.
        schema = self.reply_schema and json.dumps(self.reply_schema, ensure_ascii=False)
        settings = {"may_decline": self.may_decline, "schema": schema, "instruction": self.instruction}
        return render_template(
            template,
            request=self.render_request(request),
            bare_request=request,
            conditions=conditions,
            wording=self.wording,
            **settings,
        )

    def is_identical(self, other: "PromptSpec") -> bool:
        """Like `==`, but the order of the schema's fields counts: it orders the reply and the columns."""
        return self == other and json.dumps(self.reply_schema) == json.dumps(other.reply_schema)

    def to_json(self) -> str:
        # Top-level defaults are written out, so that a saved file keeps its meaning if they change.
        unused = {name for name in ("system", "strata", "overrides") if not getattr(self, name)}
        return self.model_dump_json(indent=2, exclude=unused, exclude_none=True) + "\n"


def read_prompt(file: UserFile) -> PromptSpec:
    """Return the file's version, which is all of it but `PROMPT_LEVEL_FIELDS`."""
    values = file.read_json()
    if not isinstance(values, dict) or "format" not in values:
        raise InputError(f'{file.name} is not a prompt file. One starts with {{"format": 1, "request": ...')
    if isinstance(values["format"], int) and values["format"] > PROMPT_FILE_FORMAT:
        raise InputError(
            f"{file.name} has format {values['format']}, and this SimpleStrat reads format "
            f"{PROMPT_FILE_FORMAT}. Upgrade SimpleStrat to open it."
        )
    validate_prompt_size(values)
    if values.get("schema") is not None:
        from core.schemas.normalization import validate_schema_size  # imports jsonschema

        validate_schema_size(values["schema"])
    return PromptSpec.validate_input({k: v for k, v in values.items() if k not in PROMPT_LEVEL_FIELDS})
