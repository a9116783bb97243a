"""Compute each answer's exact probability, from a model that exposes its logits."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from simplestrat.cli.options import add_model_arguments, parse_model_arguments, print_calibration_warning
from simplestrat.terminal import print_status


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT_FILE")
    add_model_arguments(parser)
    answers_help = "valid answers, as lines (aliases after |), a table or JSON (default: enumerate them)"
    parser.add_argument("--answers", metavar="FILE", help=answers_help)
    parser.add_argument("--temperature", type=float, default=1.0, metavar="T", help="default: 1")
    parser.add_argument("--baseline", action="store_true", help="drop the strata")
    budget_help = "maximum enumerated tokens per prompt (default: 400, or 64 with --answers)"
    parser.add_argument("--budget", type=int, metavar="TOKENS", help=budget_help)
    parser.add_argument("--json", action="store_true", help="print every answer and measure as JSON")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write to a .json or .csv file")


def run_command(args: Namespace) -> None:
    from core.answers.answer_files import read_answers
    from simplestrat.exact.job import create_exact_job
    from simplestrat.input_files import read_input_file
    from simplestrat.jobs.foreground import run_in_foreground
    from simplestrat.prompts.library import import_prompt_file

    model = parse_model_arguments(args)
    answers = None if args.answers is None else read_input_file(args.answers, read_answers)
    version = import_prompt_file(args.prompt)
    if not args.baseline:
        print_calibration_warning(version, model, args.temperature)
    job_id = create_exact_job(
        version,
        model,
        answers,
        [args.temperature],
        baseline_only=args.baseline,
        budget=args.budget,
        output=args.output,
        as_json=args.json,
    )
    print_job_report(job_id, run_in_foreground(job_id))


def print_job_report(job_id: int, result: dict[str, Any]) -> None:
    from core.sampling.methods import METHODS
    from simplestrat.exact.formatting import format_exact_json, format_exact_table, list_caveats
    from simplestrat.exact.results import load_exact_report
    from simplestrat.exact.settings import ExactSettings
    from simplestrat.jobs.results import get_job

    settings = ExactSettings.from_job(get_job(job_id))
    report = load_exact_report(settings, result)
    source = ", ".join(filter(None, report.source))
    print_status(f"Job {job_id}: {source}, temperature {report.temperature:g}.")
    for method, mixture in report.mixtures.items():
        if caveats := list_caveats(mixture, report.source.precision):
            print_status(f"{METHODS[method].title}: {' '.join(caveats)}")
    if not settings.output:
        print(format_exact_json(report) if settings.as_json else format_exact_table(report))
