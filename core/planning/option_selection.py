"""Clean the options that a planner lists, and deduplicate them by meaning."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from core.answers.candidate_listing import deduplicate_answers
from core.answers.normalization import count_words, normalize_answer
from core.embedding.encoder import FloatArray
from core.embedding.texts import embed_texts, select_encoder
from core.progress import Monitor

MAX_OPTION_WORDS, MAX_OPTION_CHARACTERS = 25, 200
# "[activity]", "<name>", "{city}", "___", "Topic 3", "etc." and the like.
PLACEHOLDER = re.compile(
    r"\[[^\W\d][^\]]*\]|<[^\W\d][^>]*>|\{[^}]*\}|_{2,}|\.{3}|…"
    r"|^(?:(?:topic|situation|option|item|example) ?\d*"
    r"|others?|misc(?:ellaneous)?|general|etc|n/a|none|invalid)$",
    re.IGNORECASE,
)
LIST_MARKER = re.compile(r"^(?:[-*•]|\d+[.)])\s+")
REPEAT_BONUS = 0.05  # in cosine, for each doubling of the candidates with the same meaning
MAX_SIBLING_LABEL_MARGIN = 0.1  # by which an option may be nearer to another pinned label than to its own
MIN_SCOPE_EXAMPLES = 5
MIN_SCOPE_COSINE_RATIO = 0.5  # of the least typical example's cosine with the other examples' mean


def clean_options(texts: Iterable[str]) -> list[str]:
    """Return the distinct `texts` on one line each, without placeholders and overlong ones."""
    labels = (LIST_MARKER.sub("", " ".join(text.split())).strip(",;") for text in texts)
    return deduplicate_answers(
        label.removesuffix(".")
        for label in labels
        if normalize_answer(label)
        and not PLACEHOLDER.search(label)
        and not PLACEHOLDER.search(label.removesuffix("."))
        and count_words(label) <= MAX_OPTION_WORDS
        and len(label) <= MAX_OPTION_CHARACTERS
    )


class OptionSelector:
    """Compares texts in the language of `request`, and embeds each text once."""

    def __init__(self, request: str, monitor: Monitor) -> None:
        self._request, self._spec, self._monitor = request, select_encoder([request]), monitor
        self._vectors: dict[str, FloatArray] = {}

    def embed_options(self, texts: Sequence[str]) -> FloatArray:
        if missing := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors |= zip(missing, embed_texts(missing, self._spec, self._monitor), strict=True)
        return np.array([self._vectors[text] for text in texts])

    def select_distinct(
        self, candidates: Sequence[str], existing: Sequence[str], count: int, max_cosine: float
    ) -> list[str]:
        """Greedily select up to `count` candidates that are far from `existing` and from each other.

        A candidate that others repeat gets a bonus, since distance alone would favour the rare and the odd.
        One that resembles the request is penalized: it is too general to vary the replies.
        """
        if not candidates:
            return []
        vectors = self.embed_options(candidates)
        cosines = vectors @ vectors.T
        bonus = REPEAT_BONUS * np.log2((cosines > max_cosine).sum(axis=1))
        bonus -= vectors @ self.embed_options([self._request])[0]
        nearest = (
            (vectors @ self.embed_options(existing).T).max(axis=1) if existing else np.zeros(len(vectors))
        )
        indices: list[int] = []
        while len(indices) < count and (nearest <= max_cosine).any():
            # Rounding makes ties, and so a resumed job's calls, independent of floating-point noise.
            scores = np.where(nearest <= max_cosine, bonus - nearest, -np.inf).round(3)
            indices.append(index := int(scores.argmax()))
            nearest = np.maximum(nearest, cosines[index])
        return [candidates[index] for index in sorted(indices)]

    def select_near_examples(self, candidates: Sequence[str], examples: Sequence[str]) -> list[str]:
        """Return the candidates that are not much further from `examples` than those are from each other."""
        if not candidates or len(examples) < MIN_SCOPE_EXAMPLES:
            return list(candidates)
        vectors = self.embed_options(examples)
        total = vectors.sum(axis=0)
        others = total - vectors
        min_cosine = ((vectors * others).sum(axis=1) / np.linalg.norm(others, axis=1)).min()
        cosines = self.embed_options(candidates) @ total / np.linalg.norm(total)
        is_near = cosines >= min(min_cosine, MIN_SCOPE_COSINE_RATIO * min_cosine)
        return list(compress(candidates, is_near))

    def select_within_label(
        self, candidates: Sequence[str], label: str, siblings: Sequence[str]
    ) -> list[str]:
        """Return the candidates that are not clearly nearer to one of `siblings` than to `label`."""
        if not (candidates and siblings):
            return list(candidates)
        cosines = self.embed_options(candidates) @ self.embed_options([label, *siblings]).T
        margins = cosines[:, 1:].max(axis=1) - cosines[:, 0]
        return [
            c for c, margin in zip(candidates, margins, strict=True) if margin <= MAX_SIBLING_LABEL_MARGIN
        ]
