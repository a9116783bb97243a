"""Plan, load, edit, calibrate and sample a prompt."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack

from core.backends.model_spec import DEFAULT_MODEL, Model
from core.calibration.report import Calibration
from core.errors import InputError
from core.inputs.files import UserFile
from core.inputs.read_summary import ReadSummary
from core.inputs.record_tables import convert_table
from core.inputs.request_files import build_request_table, iter_table_records, read_requests
from core.planning.examples import read_examples
from core.planning.tree_plan import DEFAULT_ROW_COUNT
from core.prompt.edits import (
    add_facet,
    build_facet_from_rows,
    get_slider_shares,
    reword_facet,
    set_drawn_shares,
    set_pinned,
    set_state,
)
from core.prompt.model import Facet, FacetState, PromptSpec
from core.prompt.reply_schema import ReplySchema
from core.prompt.tree import format_tree
from core.sampling.baselines import draw_candidates
from core.sampling.rendering import RenderedRow, render_rows
from simplestrat.api.dataset import Dataset, complete_dataset
from simplestrat.api.measurements import FilePath, PromptMeasurements, load_answer_set
from simplestrat.api.model_arguments import coerce_model, resolve_model, resolve_optional_model
from simplestrat.calibration.formatting import format_calibration_report
from simplestrat.calibration.job import create_calibration_job
from simplestrat.calibration.results import find_calibration
from simplestrat.comparison.results import get_calibration_warning
from simplestrat.dataset.acceptance import AcceptFunction
from simplestrat.dataset.job import create_dataset_job
from simplestrat.dataset.settings import DuplicatePolicy
from simplestrat.input_files import read_input_file
from simplestrat.jobs.foreground import run_in_foreground
from simplestrat.jobs.validation import resolve_seed
from simplestrat.output_files import open_atomic, validate_output_path
from simplestrat.planning.facet_job import create_facet_proposal_job
from simplestrat.planning.job import build_planning_settings, create_planning_job
from simplestrat.prompts.library import (
    Version,
    find_or_save_version,
    format_prompt_file,
    get_version,
    import_prompt,
)
from simplestrat.prompts.prompt_files import parse_prompt_file
from simplestrat.terminal import print_status

if TYPE_CHECKING:
    from pandas import DataFrame

Requests: TypeAlias = "FilePath | Dataset | DataFrame | Iterable[str] | Iterable[Mapping[str, Any]] | None"


class ReplySettings(TypedDict, total=False):
    system: str
    messages: Sequence[Mapping[str, str]]  # earlier turns: {"role": ..., "content": ...}
    wording: Mapping[str, str]
    instruction: str
    may_decline: bool
    max_tokens: int
    schema: dict[str, Any] | None


class PlanOptions(TypedDict, total=False):
    method: Literal["auto", "tree", "simplestrat"]
    n: int  # the number of rows that a tree is sized for
    guidance: str | None
    examples: FilePath | Iterable[str] | None  # real rows to resemble: a file, or a list
    again: bool  # a cached proposal is reused, unless `again` or `seed` is set
    seed: int | None
    max_cost: float | None


class Prompt(PromptMeasurements):
    """An immutable stored version of a prompt. Each edit stores and returns the next version.

    `model` is the default for every call. Facets are identified by name, and options by label.
    """

    _spec: PromptSpec
    _source: Version | UserFile  # a loaded file is stored on first need, so that rendering opens no database

    def __init__(self, request: str, model: str | Model = DEFAULT_MODEL) -> None:
        """Create a prompt with no facets, without a model call."""
        self.model = coerce_model(model)
        self._spec = PromptSpec.validate_input({"request": request})
        self._source = find_or_save_version(self._spec)

    @classmethod
    def _from_version(cls, version: Version, model: str | Model) -> Self:
        return cls._from_source(version, version.prompt, model)

    @classmethod
    def _from_source(cls, source: Version | UserFile, spec: PromptSpec, model: str | Model) -> Self:
        prompt = cls.__new__(cls)
        prompt.model, prompt._source, prompt._spec = coerce_model(model), source, spec
        return prompt

    @classmethod
    def load(cls, path: FilePath, model: str | Model = DEFAULT_MODEL) -> Self:
        # Not a protected input: an edited prompt may be saved to the file that it was loaded from.
        file = UserFile.from_path(Path(path).expanduser())
        return cls._from_source(file, parse_prompt_file(file)[0], model)

    def save(self, path: FilePath) -> None:
        with open_atomic(validate_output_path(Path(path), [".json"])) as file:
            file.write(format_prompt_file(self._version))

    @property
    def _version(self) -> Version:
        if isinstance(self._source, UserFile):
            self._source = import_prompt(self._source)
        return self._source

    @property
    def request(self) -> str:
        return self._spec.request

    @property
    def facets(self) -> dict[str, Facet]:
        """All facets by name, including watched and dropped ones."""
        return {facet.name: facet for facet in self._spec.facets}

    def shares(self, facet: str) -> dict[str, float]:
        """Return the target share of each option, by label."""
        selected = self._get_facet(facet)
        shares = get_slider_shares(self._spec, selected.id)
        return {option.label: shares.get(option.id, 0.0) for option in selected.options}

    def __repr__(self) -> str:
        source = self._source
        origin = f"from {source.name}" if isinstance(source, UserFile) else f"version {source.number}"
        lines = [f"Prompt({self.request!r}), {origin}"]
        for name, facet in self.facets.items():
            if facet.state is not FacetState.DROPPED and not facet.level:
                tag = " (pinned)" if facet.pinned else ""
                lines.append(f"  {name}{' (watched)' if facet.state is FacetState.WATCHED else tag}")
                shares = self.shares(name)
                for option in facet.options:
                    examples = f" ({', '.join(option.examples)})" if option.examples else ""
                    lines.append(f"  {shares[option.label]:6.0%}  {option.text}{examples}")
        return "\n".join([*lines, *(f"  {line}" for line in format_tree(self._spec))])

    def _get_facet(self, name: str) -> Facet:
        if name not in self.facets:
            raise InputError(f'There is no facet "{name}". The facets are: {_quote_names(self.facets)}.')
        return self.facets[name]

    def _save_edit(self, spec: PromptSpec) -> Self:
        return self._from_version(find_or_save_version(spec, self._version), self.model)

    def with_replies(self, **settings: Unpack[ReplySettings]) -> Self:
        """Set the prompt file's reply settings."""
        if unknown_names := sorted(settings.keys() - ReplySettings.__optional_keys__):
            valid_names = _quote_names(ReplySettings.__annotations__)
            raise InputError(f"There is no reply setting {_quote_names(unknown_names)}. Use: {valid_names}.")
        if (schema := settings.get("schema")) is not None:
            ReplySchema(schema)
        return self._save_edit(PromptSpec.validate_input(self._spec.model_dump() | dict(settings)))

    def add_facet(
        self,
        name: str,
        options: Mapping[str, float] | Iterable[str],
        *,
        sentences: Mapping[str, str] | None = None,
        pinned: bool = False,
    ) -> Self:
        """`options` is labels, or a weight per label. An option's default sentence is "name: label."."""
        if isinstance(options, str):
            raise InputError('options must be a list such as ["calm", "angry"], or a dict; got one string.')
        if name.strip() in self.facets:
            raise InputError(f'There is already a facet "{name}". Choose another name, or use set_shares.')
        weights = list(options.items()) if isinstance(options, Mapping) else [(label, 1) for label in options]
        sentences = sentences or {}
        _validate_sentence_labels(sentences, dict(weights))
        rows = [{"label": str(label), "text": sentences.get(label, ""), "weight": w} for label, w in weights]
        facet = build_facet_from_rows(name, rows).replace(pinned=pinned)
        return self._save_edit(add_facet(self._spec, facet))

    def set_shares(self, facet: str, shares: Mapping[str, float]) -> Self:
        """Set a weight for every option. The weights need not sum to 1."""
        return self._save_edit(_set_shares_by_label(self._spec, self._get_facet(facet), shares))

    def pin(self, facet: str, shares: Mapping[str, float] | None = None) -> Self:
        """Make `shares`, or the current shares, a target that refills and calibration preserve."""
        selected = self._get_facet(facet)
        spec = set_pinned(set_state(self._spec, selected.id, FacetState.ACTIVE), selected.id, True)
        return self._save_edit(_set_shares_by_label(spec, selected, shares or self.shares(facet)))

    def reword(self, facet: str, sentences: Mapping[str, str]) -> Self:
        """Replace the condition sentences of the given options."""
        selected = self._get_facet(facet)
        current = {option.label: option.text for option in selected.options}
        _validate_sentence_labels(sentences, current)
        texts = list({**current, **sentences}.values())
        return self._save_edit(reword_facet(self._spec, selected.id, selected.name, texts))

    def set_state(self, facet: str, state: Literal["active", "watched", "dropped"]) -> Self:
        """A watched facet is measured by a check, but adds no condition to the prompt."""
        if state not in list(FacetState):
            raise InputError(f'state must be one of {_quote_names(FacetState)}; got "{state}".')
        return self._save_edit(set_state(self._spec, self._get_facet(facet).id, FacetState(state)))

    def plan(self, model: str | Model | None = None, **options: Unpack[PlanOptions]) -> Self:
        """Propose the strata anew. Pinned and watched facets stay, and a tree grows under a pinned facet."""
        planner = resolve_model(model or self.model)
        return self._from_version(
            _run_version_job(_create_plan_job(self.request, planner, self._version, options)), self.model
        )

    def propose_facet(
        self,
        topic: str = "",
        *,
        under: str | None = None,
        model: str | Model | None = None,
        max_cost: float | None = None,
    ) -> Self:
        """Add a model-written facet with many options, or one for each option of the facet `under`."""
        parent_id = None if under is None else self._get_facet(under).id
        planner = resolve_model(model or self.model)
        job_id = create_facet_proposal_job(self._version, planner, topic, parent_id, max_cost=max_cost)
        return self._from_version(_run_version_job(job_id), self.model)

    def calibrate(
        self,
        model: str | Model | None = None,
        *,
        temperature: float | None = None,
        planner: str | Model | None = None,
        budget: int | None = None,
        target: FilePath | Mapping[str, float] | Iterable[str] | None = None,
        seed: int | None = None,
        max_cost: float | None = None,
    ) -> Self:
        """Fit the strata to the answer distribution of `model`, in at most `budget` calls.

        The default `budget` grows with the number of answers. `target` replaces the survey: an answer file, a
        list of answers, or a share per answer. For a list, a calibrated prompt reuses its measurements.
        """
        sampler = resolve_model(model or self.model)
        job_id = create_calibration_job(
            self._version,
            sampler,
            temperature,
            planner=resolve_optional_model(sampler, planner),
            budget=budget,
            target=None if target is None else load_answer_set(target),
            seed=seed,
            max_cost=max_cost,
        )
        calibrated = self._from_version(_run_version_job(job_id), sampler)
        if report := calibrated.calibration:
            print_status(*format_calibration_report(report))
        return calibrated

    @property
    def calibration(self) -> Calibration | None:
        """The report of the calibration that this version derives from."""
        stored = find_calibration(self._version)
        return stored.report if stored else None

    def draw_candidates(self, n: int, seed: int | None = None) -> list[str]:
        """Return `n` answers drawn evenly from a calibrated prompt's candidates, with no model call."""
        return list(draw_candidates(self._spec, n, resolve_seed(seed)))

    def render_messages(
        self,
        n: int,
        seed: int | None = None,
        *,
        method: str = "simplestrat",
        requests: Requests = None,
        request_column: str | None = None,
    ) -> list[RenderedRow]:
        """Return the `index`, `messages` and `stratum` of each row that `generate` plans with this `seed`."""
        return list(
            render_rows(self._spec, n, resolve_seed(seed), method, _load_requests(requests, request_column))
        )

    def generate(
        self,
        n: int,
        model: str | Model | None = None,
        *,
        preview: bool = False,
        method: str = "simplestrat",
        temperature: float | None = None,
        seed: int | None = None,
        requests: Requests = None,
        request_column: str | None = None,
        stratify_each: bool | str | Model = False,
        judge: bool | str | Model = False,
        duplicates: DuplicatePolicy = "keep",
        planning_method: Literal["auto", "tree", "simplestrat"] = "auto",
        check_labels: bool | None = None,
        accept: AcceptFunction | None = None,
        rubric: str | Sequence[str] = (),
        grow_tree: bool = True,
        max_attempts: int | None = None,
        max_cost: float | None = None,
    ) -> Dataset:
        """Generate `n` usable rows, or raise `MissingRowsError`. A `preview` stops after ten until resumed.

        `requests`, a file, list or table, replaces the prompt's request. For `stratify_each` and `judge`,
        True selects `model`. A row is retried in its stratum if `accept(row)` is false, or if the judge does
        not confirm each criterion of `rubric`.
        """
        sampler = resolve_model(model or self.model)
        job_id = create_dataset_job(
            self._version,
            sampler,
            n,
            method=method,
            temperature=temperature,
            seed=seed,
            requests=_load_requests(requests, request_column),
            request_file=Path(requests) if isinstance(requests, str | PathLike) else None,
            planner=resolve_optional_model(sampler, stratify_each),
            judge=resolve_optional_model(sampler, judge),
            duplicates=duplicates,
            planning_method=planning_method,
            check_labels=check_labels,
            accept=accept,
            rubric=rubric,
            grow_tree=grow_tree,
            max_attempts=max_attempts,
            preview=preview,
            max_cost=max_cost,
        )
        temperatures = [] if temperature is None else [temperature]
        if method != "temperature" and (
            text := get_calibration_warning(self._version, sampler, temperatures)
        ):
            warnings.warn(text, stacklevel=2)
        return complete_dataset(Dataset(job_id), accept)


def plan(request: str, model: str | Model = DEFAULT_MODEL, **options: Unpack[PlanOptions]) -> Prompt:
    """Propose True/False properties for short answers, or a topic tree for an open-ended request.

    The options are `method`, `n`, `guidance`, `examples`, `again`, `seed` and `max_cost`: see `PlanOptions`.
    """
    planner = resolve_model(model)
    return Prompt._from_version(_run_version_job(_create_plan_job(request, planner, None, options)), planner)


def _create_plan_job(request: str, planner: Model, parent: Version | None, options: PlanOptions) -> int:
    if unknown_names := sorted(options.keys() - PlanOptions.__optional_keys__):
        valid_names = _quote_names(PlanOptions.__annotations__)
        raise InputError(f"There is no option {_quote_names(unknown_names)}. Use: {valid_names}.")
    examples = options.get("examples")
    settings = build_planning_settings(
        request,
        planner,
        method=options.get("method", "auto"),
        row_count=options.get("n", DEFAULT_ROW_COUNT),
        guidance=options.get("guidance"),
        examples=read_input_file(examples, read_examples)
        if isinstance(examples, str | PathLike)
        else examples,
        again=options.get("again", False),
        parent=parent,
        seed=options.get("seed"),
    )
    return create_planning_job(settings, options.get("max_cost"))


def _run_version_job(job_id: int) -> Version:
    """Run a job that stores a version, and return that version."""
    result = run_in_foreground(job_id)
    if warning := result.get("warning"):
        warnings.warn(warning, stacklevel=3)
    return get_version(result["version_id"])


def _set_shares_by_label(spec: PromptSpec, facet: Facet, shares: Mapping[str, float]) -> PromptSpec:
    option_ids = {option.label: option.id for option in facet.options}
    if shares.keys() != option_ids.keys():
        raise InputError(
            f'shares must have exactly the options of "{facet.name}": {_quote_names(option_ids)}.'
        )
    return set_drawn_shares(spec, facet.id, {option_ids[label]: share for label, share in shares.items()})


def _validate_sentence_labels(sentences: Mapping[str, str], labels: Collection[str]) -> None:
    if unknown_labels := [label for label in sentences if label not in labels]:
        raise InputError(f"There is no option {_quote_names(unknown_labels)}. Use: {_quote_names(labels)}.")


def _load_requests(source: Requests, column: str | None) -> list[str]:
    if source is None:
        if column:
            raise InputError("request_column applies only to a table. Pass requests, or leave it out.")
        return []
    if isinstance(source, str | PathLike):
        return read_input_file(source, partial(read_requests, column=column))
    if isinstance(source, Mapping):  # iteration would yield the column names
        raise InputError(
            'requests must be one column, such as table["request"], or a list of rows; got a dict.'
        )
    values: Any = source.records() if isinstance(source, Dataset) else source
    if not hasattr(values, "iloc") or values.ndim == 1:  # not a data frame
        values = list(values)
        if not values or not all(isinstance(value, str | Mapping) for value in values):
            raise InputError("requests must be one or more strings or rows. Remove any empty cells.")
        values = [{"request": value} if isinstance(value, str) else value for value in values]
    table = convert_table("requests", values)
    return build_request_table(iter_table_records(table), ReadSummary(table.name), column)


def _quote_names(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"
