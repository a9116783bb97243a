"""Fit a prompt file's strata to what the model really answers, and write the new prompt file."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simplestrat.cli.options import add_model_arguments, parse_model_arguments, print_cost_estimate
from simplestrat.terminal import print_status

if TYPE_CHECKING:
    from simplestrat.planning.settings import PlanningSettings
    from simplestrat.prompts.library import Version

CALIBRATION_OPTIONS = ("temperature", "budget", "planner", "planner_base_url", "target", "survey")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", help="a prompt file")
    add_model_arguments(parser)
    add_calibration_arguments(parser)
    parser.add_argument("--seed", type=int, metavar="S")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .json file (default: print it)")


def add_calibration_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("calibration")
    group.add_argument("--temperature", type=float, metavar="T", help="temperature to fit for (default: 1)")
    group.add_argument(
        "--budget",
        type=int,
        metavar="CALLS",
        help="maximum set-up calls (default: 150 to 1,000, by set size)",
    )
    group.add_argument("--planner", metavar="M", help="lists, checks and writes clues (default: --model)")
    group.add_argument("--planner-base-url", metavar="URL", help="that model's server")
    group.add_argument(
        "--target",
        metavar="FILE",
        help="your own answers and shares, in place of a survey; a calibrated prompt is refitted to a list",
    )
    group.add_argument("--survey", type=Path, metavar="FILE", help="also write the candidates to a .txt file")


def run_command(args: Namespace) -> None:
    from simplestrat.prompts.library import import_prompt_file

    run_calibration(import_prompt_file(args.prompt), args)


def run_calibration(start: Version | PlanningSettings, args: Namespace) -> None:
    from core.answers.answer_files import read_answers
    from core.prompt.model import PromptSpec
    from simplestrat.calibration.job import create_calibration_job, estimate_calibration_usage
    from simplestrat.input_files import read_input_file
    from simplestrat.jobs.foreground import run_in_foreground
    from simplestrat.model_catalog import resolve_auxiliary_model
    from simplestrat.prompts.library import Version

    model, budget = parse_model_arguments(args), args.budget
    job_id = create_calibration_job(
        start,
        model,
        args.temperature,
        planner=resolve_auxiliary_model(model, args.planner, args.planner_base_url),
        budget=budget,
        target=read_input_file(args.target, read_answers) if args.target else None,
        seed=args.seed,
        output=args.output,
        survey_output=args.survey,
        max_cost=args.max_cost,
    )
    prompt = start.prompt if isinstance(start, Version) else PromptSpec(request=start.request)
    print_cost_estimate((model, estimate_calibration_usage(prompt, budget)))
    print_job_report(job_id, run_in_foreground(job_id))


def print_job_report(job_id: int, result: dict[str, Any]) -> None:
    from simplestrat.calibration.formatting import format_calibration_report
    from simplestrat.calibration.results import load_calibration_report
    from simplestrat.calibration.settings import CalibrationSettings
    from simplestrat.jobs.results import get_job
    from simplestrat.prompts.library import format_prompt_file, get_version

    settings = CalibrationSettings.from_job(get_job(job_id))
    if report := load_calibration_report(job_id):
        print_status(*format_calibration_report(report))
        if report.prefers_even_draw:
            print_status("To draw from the list: simplestrat render PROMPT_FILE --from-list -n N")
        if report.open_ended and settings.survey_output:
            print_status("An open-ended request has no candidates, so the --survey file was not written.")
    if not settings.output:
        sys.stdout.write(format_prompt_file(get_version(result["version_id"])))
