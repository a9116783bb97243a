"""Audit a prompt, compute its exact distribution, and compare sampling methods on it."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

from core.answers.answer_files import parse_answer_json, read_answers
from core.answers.answer_set import AnswerSet
from core.answers.extraction import AnswerExtractor
from core.audit.evidence import AnswerSource
from core.audit.findings import AuditFinding
from core.backends.model_spec import Model
from core.errors import InputError
from core.exact.distribution import AnswerDistribution
from core.sampling.methods import BASELINE_METHOD
from core.verdict import Verdict
from simplestrat.api.html_tables import format_html_table
from simplestrat.api.model_arguments import resolve_model, resolve_optional_model
from simplestrat.audit.job import DEFAULT_AUDIT_SIZE, create_audit_job
from simplestrat.audit.report import (
    MAX_PRINTED_ROWS,
    build_audit_report,
    format_text_report,
    list_summary_tables,
    serialize_report,
    validate_report_paths,
    write_reports,
)
from simplestrat.audit.settings import AuditSettings
from simplestrat.comparison.job import create_comparison_job
from simplestrat.comparison.results import RunResult, score_run, sum_run_usage
from simplestrat.comparison.settings import ComparisonSettings
from simplestrat.exact.formatting import format_exact_json, format_exact_table, list_caveats
from simplestrat.exact.job import create_exact_job
from simplestrat.exact.results import load_exact_report
from simplestrat.exact.settings import ExactSettings
from simplestrat.input_files import read_input_file
from simplestrat.jobs.extractions import load_extractions
from simplestrat.jobs.foreground import run_in_foreground
from simplestrat.jobs.results import Job, JobState, get_job, get_job_version
from simplestrat.prompts.library import Version, get_prompt
from simplestrat.terminal import format_text_table
from storage.runs import list_runs

FilePath: TypeAlias = str | PathLike[str]
Answers: TypeAlias = FilePath | Mapping[str, float] | Iterable[str]  # a file, a list, or a share per answer


def load_answer_set(answers: Answers, count_repeats: bool = False) -> AnswerSet:
    if isinstance(answers, str | PathLike):
        return read_input_file(answers, partial(read_answers, count_repeats=count_repeats))
    if count_repeats and not isinstance(answers, Mapping):
        answers = Counter(answers)
    return parse_answer_json({"answers": dict(answers) if isinstance(answers, Mapping) else list(answers)})


def _get_finished_job(job_id: int, kind: str, description: str) -> Job:
    if (job := get_job(job_id)).kind != kind:
        raise InputError(f"Job {job_id} is not {description}. Pass the job_id of one.")
    if job.status != JobState.DONE:
        raise InputError(f"Job {job_id} has not finished. Run: simplestrat resume {job_id}")
    return job


class AuditResult:
    """The report of the finished audit job `job_id`."""

    def __init__(self, job_id: int) -> None:
        self.job_id = job_id
        self._report = report = build_audit_report(_get_finished_job(job_id, AuditSettings.kind, "an audit"))
        assert report.verdict  # only a model comparison has none
        self.verdict: Verdict = report.verdict
        self.findings: list[AuditFinding] = list(report.findings or ())

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, and each table as a list of records, as `simplestrat audit --json` does."""
        return serialize_report(self._report)

    def save(self, path: FilePath) -> None:
        """Write an .html report, or a .zip file of CSV tables."""
        write_reports(self._report, validate_report_paths([Path(path)]))

    def __repr__(self) -> str:
        return format_text_report(self._report)

    def _repr_html_(self) -> str:
        findings = [(finding.kind, finding.subject, finding.message) for finding in self.findings]
        headers = ["Finding", "Facets", "Evidence"] if findings else []
        parts = [format_html_table(f"Verdict: {self.verdict}", headers, findings)]
        for table in list_summary_tables(self._report):
            suffix = f" The first {MAX_PRINTED_ROWS} rows." if len(table.rows) > MAX_PRINTED_ROWS else ""
            rows = table.format_rows()[:MAX_PRINTED_ROWS]
            parts.append(format_html_table(f"{table.title}. {table.note}{suffix}", table.columns, rows))
        return "".join(parts)


class ExactResult:
    """The distributions of the finished exact job `job_id`."""

    def __init__(self, job_id: int) -> None:
        job = _get_finished_job(job_id, ExactSettings.kind, "an exact distribution")
        self.job_id, self._report = job_id, load_exact_report(ExactSettings.from_job(job), job.result)
        mixtures = list(self._report.mixtures.values())
        self.baseline: AnswerDistribution = mixtures[0].per_attempt
        self.per_attempt: AnswerDistribution = mixtures[-1].per_attempt
        self.after_redraws: AnswerDistribution = mixtures[-1].after_redraws
        self.caveats: list[str] = list_caveats(mixtures[-1], self._report.source.precision)

    def to_dict(self) -> dict[str, Any]:
        """Return what `simplestrat exact --json` prints."""
        document: dict[str, Any] = json.loads(format_exact_json(self._report))
        return document

    def __repr__(self) -> str:
        return "\n\n".join([format_exact_table(self._report), *self.caveats])


@dataclass(frozen=True)
class MethodResult:
    """One method at one temperature. `recall`, `precision` and `f1` are None without an answer set."""

    method: str
    temperature: float | None
    attempt_count: int
    call_count: int
    distinct_count: int
    entropy: float  # of the answers, in bits
    recall: float | None
    precision: float | None
    f1: float | None
    counts: dict[str, int]  # by answer, most frequent first
    outcomes: dict[str, int]


def _build_method_result(result: RunResult) -> MethodResult:
    counts, coverage = result.answer_counts, result.coverage
    return MethodResult(
        method=result.run.method,
        temperature=result.run.temperature,
        attempt_count=counts.attempt_count,
        call_count=sum_run_usage(result.run)[0],
        distinct_count=len(counts.replies),
        entropy=result.entropy,
        recall=coverage.recall if coverage else None,
        precision=coverage.precision if coverage else None,
        f1=coverage.f1 if coverage else None,
        counts=dict(Counter(counts.counts).most_common()),
        outcomes={outcome.value: count for outcome, count in counts.outcomes.items()},
    )


class Comparison:
    """The runs of the finished comparison job `job_id`, scored on `answers` or the prompt's answer set."""

    def __init__(self, job_id: int, answers: "Answers | AnswerSet | None" = None) -> None:
        version = get_job_version(_get_finished_job(job_id, ComparisonSettings.kind, "a comparison"))
        saved = get_prompt(version.prompt_id)
        answer_set = (
            answers if answers is None or isinstance(answers, AnswerSet) else load_answer_set(answers)
        )
        extractor = AnswerExtractor(
            version.prompt.request,
            answer_set or saved.answers,
            saved.merges,
            extractions=load_extractions(saved.id),
        )
        self.job_id = job_id
        self.results = [_build_method_result(score_run(run, version, extractor)) for run in list_runs(job_id)]

    def _format_table(self) -> tuple[list[str], list[list[str]]]:
        rows = [{n: v for n, v in vars(result).items() if not isinstance(v, dict)} for result in self.results]
        names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        cells = [[f"{r[n]:.2f}" if isinstance(r[n], float) else str(r[n]) for n in names] for r in rows]
        return names, cells

    def __repr__(self) -> str:
        return format_text_table(*self._format_table())

    def _repr_html_(self) -> str:
        return format_html_table(f"Comparison {self.job_id}", *self._format_table())


class PromptMeasurements(ABC):
    model: Model

    @property
    @abstractmethod
    def _version(self) -> Version: ...

    def run_audit(
        self,
        n: int = DEFAULT_AUDIT_SIZE,
        model: str | Model | None = None,
        *,
        judge: str | Model | None = None,
        answers: Answers | None = None,
        source: Literal["candidates", "pilot", "none"] | None = None,
        fix: FilePath | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        max_cost: float | None = None,
    ) -> AuditResult:
        """Sample `n` replies with and without the strata, and let `judge` (default: `model`) label them.

        The weights are measured on `answers`, or else on `source`. `fix` is a path for the fixed prompt file.
        """
        if source not in (None, "candidates", "pilot", "none") or (source and answers is not None):
            raise InputError(f'Pass answers, or a source of "candidates", "pilot" or "none"; got "{source}".')
        sampler = resolve_model(model or self.model)
        job_id = create_audit_job(
            self._version,
            sampler,
            resolve_optional_model(sampler, judge) or sampler,
            AnswerSource(source) if source else None,
            n,
            temperature,
            answers=None if answers is None else load_answer_set(answers, count_repeats=True),
            seed=seed,
            fixed_prompt_path=None if fix is None else Path(fix),
            max_cost=max_cost,
        )
        run_in_foreground(job_id)
        return AuditResult(job_id)

    def compute_distribution(
        self,
        answers: Answers | None = None,
        model: str | Model | None = None,
        *,
        temperature: float = 1.0,
        budget: int | None = None,
    ) -> ExactResult:
        """Compute each answer's exact probability, with and without the strata.

        `answers` defaults to the prompt's answer set. With none, up to `budget` tokens are enumerated.
        """
        sampler, saved = resolve_model(model or self.model), get_prompt(self._version.prompt_id)
        answer_set = saved.answers if answers is None else load_answer_set(answers)
        job_id = create_exact_job(
            self._version, sampler, answer_set, [temperature], merges=saved.merges, budget=budget
        )
        run_in_foreground(job_id)
        return ExactResult(job_id)

    def compare_methods(
        self,
        n: int = 100,
        model: str | Model | None = None,
        *,
        methods: Sequence[str] = (BASELINE_METHOD, "simplestrat"),
        temperatures: Sequence[float] = (),
        answers: Answers | None = None,
        seed: int | None = None,
        max_cost: float | None = None,
    ) -> Comparison:
        """Make `n` attempts with each of `methods` at each of `temperatures`, and score them on `answers`."""
        sampler, methods = (
            resolve_model(model or self.model),
            [methods] if isinstance(methods, str) else methods,
        )
        answer_set = None if answers is None else load_answer_set(answers)
        job_id = create_comparison_job(
            self._version, sampler, methods, n, temperatures, seed=seed, max_cost=max_cost
        )
        run_in_foreground(job_id)
        return Comparison(job_id, answer_set)
