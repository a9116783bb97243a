"""Write each row's messages and stratum, to send with your own client. It needs no model or database."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from simplestrat.cli.sample import add_method_arguments, add_request_table_arguments, read_request_table
from simplestrat.output_files import open_atomic, validate_output_path, write_json_lines
from simplestrat.terminal import print_status


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT_FILE")
    parser.add_argument("-n", type=int, required=True, help="number of rows")
    parser.add_argument("--seed", type=int, metavar="S", help="default: random")
    add_method_arguments(parser)
    add_request_table_arguments(parser)
    parser.add_argument(
        "--from-list",
        action="store_true",
        help="write answers drawn evenly from a calibrated prompt's candidates, in place of messages",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .jsonl file (default: print)")


def run_command(args: Namespace) -> None:
    from core.errors import InputError
    from core.prompt.model import read_prompt
    from core.sampling.baselines import draw_candidates
    from core.sampling.rendering import render_rows
    from core.seeds import generate_random_seed
    from simplestrat.input_files import read_input_file

    prompt, requests = read_input_file(args.prompt, read_prompt), read_request_table(args)
    seed = generate_random_seed() if args.seed is None else args.seed
    rows: Iterable[Mapping[str, Any]]
    if not args.from_list:
        rows = render_rows(prompt, args.n, seed, args.method or "simplestrat", requests)
    elif args.method or requests:
        raise InputError("--from-list uses no strata and no requests. Remove the other options.")
    else:
        rows = ({"index": i, "answer": a} for i, a in enumerate(draw_candidates(prompt, args.n, seed)))
    if args.output:
        with open_atomic(validate_output_path(args.output, [".jsonl"])) as file:
            write_json_lines(file, rows)
    else:
        write_json_lines(sys.stdout, rows)
    print_status(f"Rendered {args.n:,} rows with seed {seed}.")
