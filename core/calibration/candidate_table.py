"""A survey as the rows of an editable table, and the answer set that edited rows describe."""

from collections.abc import Iterable, Mapping
from typing import Any

from core.answers.answer_set import Answer, AnswerSet
from core.answers.normalization import normalize_answer
from core.calibration.report import Calibration
from core.errors import InputError

KEEP, ANSWER, ALIASES, SAME_AS, DOUBT = "Keep", "Answer", "Also written", "Same as", "Doubt"
MAX_REJECTED_ROWS = 100


def list_candidate_rows(report: Calibration) -> list[dict[str, Any]]:
    """Return the doubtful candidates, the others, and then the rejected answers. Shares are percentages."""
    survey, shares = report.survey, report.rounds[-1].shares
    target, ranks = survey.answers.target_shares, {name: rank for rank, name in enumerate(survey.doubts)}
    candidates = sorted(survey.candidates, key=lambda answer: ranks.get(answer.name, len(ranks)))
    rejected = [Answer(name=name) for name in survey.rejected[:MAX_REJECTED_ROWS]]
    return [
        {
            KEEP: answer.name in target,
            ANSWER: answer.name,
            DOUBT: survey.doubts.get(answer.name, "") if answer.name in target else "Rejected by the check",
            SAME_AS: None,
            ALIASES: " | ".join(answer.aliases),
            "Target": 100 * target.get(answer.name, 0),
            "Share": 100 * shares[answer.name] if answer.name in shares else None,
        }
        for answer in (*candidates, *rejected)
    ]


def build_edited_answers(rows: Iterable[Mapping[str, Any]]) -> AnswerSet:
    """Return the kept rows with equal shares. A row that is the same as another becomes its alias."""
    spellings: dict[str, list[str]] = {}
    merges: dict[str, str] = {}
    for row in rows:
        name, aliases, same_as = (row.get(column) or "" for column in (ANSWER, ALIASES, SAME_AS))
        if (key := normalize_answer(name)) and (row.get(KEEP) is not False or same_as):
            spellings.setdefault(key, []).extend([name, *aliases.split("|")])
            if normalize_answer(same_as) not in ("", key):
                merges[key] = same_as
    for key, target in merges.items():
        if (target_key := normalize_answer(target)) not in spellings or target_key in merges:
            raise InputError(
                f"“{spellings[key][0]}” is set to be the same as “{target}”, which is struck out, renamed or "
                "merged itself. Choose an answer that is kept."
            )
        spellings[target_key] += spellings.pop(key)
    return AnswerSet.from_answers(map(Answer.from_spellings, spellings.values()))
