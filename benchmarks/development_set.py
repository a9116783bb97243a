"""Run the development set's trials that a result file lacks, and merge them into it one at a time."""

import argparse
import sys
from itertools import product
from pathlib import Path

from core.coverageqa.aggregation import group_by_split
from core.coverageqa.results import read_benchmark_result
from core.inputs.files import UserFile
from simplestrat.cli import main
from simplestrat.coverageqa.formatting import format_benchmark_table
from simplestrat.coverageqa.results import RECORDED_RESULT_PATH
from simplestrat.coverageqa.tables import build_claims_table, build_means_table
from simplestrat.questions.question_sets import load_question_set

CURATED_INDICES = range(10)
OFFICIAL_INDICES = (10, 15, 70, 80, 105, 135)
SLOW_METHOD_INDICES = (0, 4, 5)  # US states, African countries, EU members
TEMPERATURES = {"temperature": "0.15,1,1.5", "calibrated": "0.15,1"}  # by first method; the default is 1


def list_remaining_commands(authors_file: str, path: Path) -> list[list[str]]:
    """Return the arguments of each remaining `simplestrat` command, starting with the main table's."""
    questions = [*product(["curated"], CURATED_INDICES), *product([authors_file], OFFICIAL_INDICES)]
    slow_questions = list(product(["curated"], SLOW_METHOD_INDICES))
    schedule = [
        *product([["temperature", "independent", "list"]], questions),
        *product([["verbalized"], ["history"], ["full"]], slow_questions),
        *product([["simplestrat"], ["calibrated", "survey"]], questions),
    ]
    question_sets = {source: load_question_set(source).questions for source in ("curated", authors_file)}
    stored = read_benchmark_result(UserFile.from_path(path)).questions if path.exists() else ()
    finished = {(question.text, trial.method) for question in stored for trial in question.trials}
    commands = []
    for methods, (source, index) in schedule:
        if missing := [name for name in methods if (question_sets[source][index].text, name) not in finished]:
            command = ["bench", "--questions", source, "--only", str(index), "--methods", ",".join(missing)]
            temperatures = TEMPERATURES.get(methods[0], "1")
            commands.append([*command, "--temperature", temperatures, "--add-to", str(path)])
    return commands


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--authors-file", default="authors", help="CoverageQA.json (default: download it)")
    parser.add_argument("--result", type=Path, default=RECORDED_RESULT_PATH, help="default: the recorded one")
    parser.add_argument("--show", action="store_true", help="only print the tables")
    args = parser.parse_args()
    for arguments in [] if args.show else list_remaining_commands(args.authors_file, args.result):
        if status := main(arguments):
            sys.exit(status)
    for split in group_by_split(read_benchmark_result(UserFile.from_path(args.result)).questions):
        print(f"{split.name} ({len(split.questions)})\n")
        for table in filter(None, (build_means_table(split), build_claims_table(split))):
            print(f"{format_benchmark_table(table)}\n")
