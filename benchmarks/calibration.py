"""Print calibration's scores, and each step's contribution, from a benchmark result. Calls no model."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from core.coverageqa.results import MethodTrial, QuestionResult, SamplingScore, read_benchmark_result
from core.inputs.files import UserFile
from simplestrat.coverageqa.formatting import BenchmarkTable, format_benchmark_table
from simplestrat.coverageqa.results import RECORDED_RESULT_PATH

STEPS = ("Temperature only", "First letters", "Clues, round 1", "Clues, round 4")
METHOD_TEMPERATURES = (
    ("temperature", 1),
    ("temperature", 1.5),
    ("independent", 1),
    ("simplestrat", 1),
    ("list", 0.15),
    ("list", 1),
    ("calibrated", 1),
    ("calibrated", 0.15),
    ("survey", 1),
)


def find_trial(question: QuestionResult, method: str) -> MethodTrial | None:
    return next((trial for trial in question.trials if trial.method == method), None)


def find_score(question: QuestionResult, method: str, temperature: float) -> SamplingScore | None:
    trial = find_trial(question, method)
    return next((s for s in trial.scores if s.temperature == temperature), None) if trial else None


def build_goals_table(questions: Sequence[QuestionResult]) -> BenchmarkTable:
    """Omit each method and temperature that did not run on all of `questions`."""
    table = []
    for method, temperature in METHOD_TEMPERATURES:
        scores = [score for q in questions if (score := find_score(q, method, temperature))]
        if len(scores) == len(questions):
            kls = [score.exact.kl for score in scores if score.exact and score.exact.kl is not None]
            means = {n: fmean(getattr(s, n.lower()) for s in scores) for n in ("Recall", "Precision", "F1")}
            kl = fmean(kls) if len(kls) == len(scores) else None
            table.append({"Method": method, "Temperature": f"{temperature:g}", **means, "KL": kl})
    return table


def build_steps_table(trials: Sequence[MethodTrial]) -> BenchmarkTable:
    """For a step that a trial skipped or did not reach, use the trial's previous step."""

    def get_step_index(title: str) -> int:
        return STEPS.index(title) if title in STEPS else len(STEPS) - 1

    table = []
    for index, title in enumerate(STEPS):
        steps = [[s for s in trial.setup.steps if get_step_index(s.title) <= index][-1] for trial in trials]
        kls = [step.kl for step in steps if step.kl is not None]
        table.append(
            {
                "Step": title,
                "KL": fmean(kls) if len(kls) == len(steps) else None,
                "Valid": fmean(step.valid for step in steps),
                "Strata": fmean(step.strata for step in steps),
            }
        )
    return table


def build_questions_table(questions: Sequence[QuestionResult]) -> BenchmarkTable:
    table = []
    for question in questions:
        trial = find_trial(question, "calibrated")
        assert trial is not None
        row = {"Question": question.text[:44], "Answers": question.answer_count}
        for method in ("independent", "simplestrat", "calibrated"):
            score = find_score(question, method, 1)
            row[f"KL, {method}"] = score.exact.kl if score and score.exact else None
        table.append(row | {"Set-up seconds": trial.setup.cost.seconds, "Single": trial.setup.single_weight})
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--result", type=Path, default=RECORDED_RESULT_PATH, help="default: the recorded one")
    result = read_benchmark_result(UserFile.from_path(parser.parse_args().result))
    questions = [question for question in result.questions if find_trial(question, "calibrated")]
    subsets = {question.split: [q for q in questions if q.split == question.split] for question in questions}
    subsets["All"] = questions
    for name, subset in subsets.items():
        if subset:
            print(f"{name} ({len(subset)})\n{format_benchmark_table(build_goals_table(subset))}\n")
    trials = [trial for q in questions if (trial := find_trial(q, "calibrated")) and trial.setup.steps]
    print(format_benchmark_table(build_steps_table(trials)), end="\n\n")
    print(format_benchmark_table(build_questions_table(questions)))


if __name__ == "__main__":
    main()
