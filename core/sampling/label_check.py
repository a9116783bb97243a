"""Check a row against the sibling options of its pinned facets: by embedding, and by a judge if in doubt."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from core.answers.outcome import Outcome
from core.embedding.encoder import EncoderSpec, FloatArray
from core.judge.classifier import JudgeItem, JudgeLabels
from core.judge.questions import build_facet_question
from core.prompt.model import Facet, Option
from core.sampling.attempts import Attempt
from core.sampling.row_assignment import RowAssignment
from core.sampling.row_embedder import RowEmbedder

# A margin is a row's cosine with its option's sentence, less the highest with a sibling's.
# Chosen on BANKING77's training set (benchmarks/row_checks.py).
ACCEPT_MARGIN = 0.05
REJECT_MARGIN = -0.2
MAX_JUDGED_OPTIONS = 3  # of a larger facet, the judge reads the row's option and its nearest sibling


def compute_label_margin(cosines: FloatArray, option_index: int) -> float:
    return float(cosines[option_index] - np.delete(cosines, option_index).max())


class LabelChecker:
    """Keeps no state about earlier rows, so an outcome does not depend on when a run was interrupted."""

    def __init__(
        self,
        assignment: RowAssignment,
        embedder: RowEmbedder,
        label_items: Callable[[Sequence[JudgeItem]], JudgeLabels],
    ) -> None:
        self._assignment, self._embedder, self._label_items = assignment, embedder, label_items
        facets = assignment.shared_distribution.facets.values()
        self._facets = {facet.id: facet for facet in facets if facet.pinned}
        self._get_option_vectors = cache(self._embed_options)

    def reject_mislabelled(self, answers: Sequence[Attempt]) -> None:
        """Mark as off stratum each of `answers` whose pinned options are not all confirmed."""
        doubtful: list[tuple[Attempt, Facet, Option, JudgeItem]] = []  # with the judged options only
        for attempt in answers:
            encoder, vector = self._embedder.embed_row(attempt.text)
            for facet_id, option_id in attempt.stratum:
                if not (attempt.is_answer and (facet := self._facets.get(facet_id))):
                    continue
                cosines = self._get_option_vectors(facet_id, encoder) @ vector
                option = facet.get_option(option_id)
                margin = compute_label_margin(cosines, option_index := facet.options.index(option))
                if margin < REJECT_MARGIN:
                    _reject_answer(attempt, "encoder", facet, option, facet.options[cosines.argmax()])
                elif margin < ACCEPT_MARGIN:
                    facet = _select_judged_options(facet, option_index, cosines)
                    question = build_facet_question(self._assignment.get_request(attempt.row), facet)
                    doubtful.append((attempt, facet, option, (question, attempt.text)))
        doubtful = [entry for entry in doubtful if entry[0].is_answer]
        labels = self._label_items([item for *_, item in doubtful]) if doubtful else {}
        for attempt, facet, option, item in doubtful:
            choice = labels[item].choice
            if (judged := None if choice is None else facet.options[choice]) != option:
                _reject_answer(attempt, "judge", facet, option, judged)

    def _embed_options(self, facet_id: str, encoder: EncoderSpec) -> FloatArray:
        options = self._facets[facet_id].options
        return np.array([self._embedder.embed_text(option.text, encoder) for option in options])


def _select_judged_options(facet: Facet, option_index: int, cosines: FloatArray) -> Facet:
    if len(facet.options) <= MAX_JUDGED_OPTIONS:
        return facet
    sibling_index = next(int(index) for index in np.argsort(-cosines) if index != option_index)
    return facet.replace(options=[facet.options[index] for index in sorted((option_index, sibling_index))])


def _reject_answer(
    attempt: Attempt, source: str, facet: Facet, expected: Option, found: Option | None
) -> None:
    attempt.outcome, label = Outcome.OFF_STRATUM, found.label if found else "unclear"
    attempt.reason = (
        f"The label check's {source} found: {facet.column_name} is {label}, not {expected.label}."
    )
