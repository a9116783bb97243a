"""Have the planner propose facets with many options."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, Field, model_validator

from core.answers.normalization import normalize_answer
from core.backends.base import Backend, Message, Messages
from core.backends.structured_output import generate_structured
from core.planning.brainstorm import BRAINSTORM_TEMPERATURE, Sentence
from core.progress import Monitor
from core.prompt.model import Facet, ParentOption, PromptSpec
from core.templates import render_template

FACET_STAGE = "Proposing facets"


class ProposedOption(BaseModel):
    label: Sentence
    sentence: Sentence
    percent: int = Field(ge=1, le=100)


class ProposedFacet(BaseModel):
    name: Sentence
    options: list[ProposedOption] = Field(min_length=2, max_length=12)

    @model_validator(mode="after")
    def _require_distinct_labels(self) -> Self:
        if len({normalize_answer(option.label) for option in self.options}) < len(self.options):
            raise ValueError("two options have the same label")
        return self


def propose_facets(
    backend: Backend, prompt: PromptSpec, topic: str, parent_id: str | None, seed: int, monitor: Monitor
) -> list[Facet]:
    """Return one facet on `topic` (any topic if empty), or one under each option of the facet `parent_id`."""
    options = prompt.get_facet(parent_id).options if parent_id else ()
    texts = [_render_facet_request(prompt, topic, scope) for scope in [o.text for o in options] or [""]]
    monitor.set_stage(FACET_STAGE, 0, len(texts))
    calls = {f"facet/{index}": (Message("user", text),) for index, text in enumerate(texts)}
    facets = _generate_facets(backend, calls, seed, monitor)
    if not parent_id:
        return facets
    return [
        facet.replace(
            name=f"{facet.name} ({o.label})", id="", parent=ParentOption(facet=parent_id, option=o.id)
        )
        for o, facet in zip(options, facets, strict=True)
    ]


def _render_facet_request(prompt: PromptSpec, topic: str, scope: str = "") -> str:
    names = [*dict.fromkeys(facet.column_name for facet in prompt.facets)]
    return render_template(
        "facet", request=prompt.render_request(prompt.request), topic=topic, known=names, within=scope
    )


def _generate_facets(
    backend: Backend, calls: Mapping[str, Messages], seed: int, monitor: Monitor
) -> list[Facet]:
    proposals = generate_structured(
        backend,
        calls,
        ProposedFacet,
        max_tokens=900,
        temperature=BRAINSTORM_TEMPERATURE,
        seed=seed,
        on_progress=monitor.set_completed,
    )
    reasoning = f"Proposed, with its weights, by {backend.info.name}."
    facets = []
    for proposal in proposals.values():
        options = [{"label": o.label, "text": o.sentence, "weight": o.percent} for o in proposal.options]
        facets.append(
            Facet.validate_input({"name": proposal.name, "options": options, "reasoning": reasoning})
        )
    return facets
