"""The first-letter facet, whose options need no model call."""

import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

from core.answers.normalization import normalize_answer

MAX_INITIALS = 40
# Never reword it: it identifies the facet in the `reasoning` of saved prompts.
PROPOSED_LETTER_MARKER = (
    "It replaces the properties that failed their test. Its weights count a list of answers."
)


def find_common_word(answers: Iterable[str]) -> str:
    """Return the word that most of `answers` start with, such as "lake", or "".

    "Erie" is not counted against it if "Lake Erie" is there too.
    """
    keys = set(map(normalize_answer, answers))
    counts = Counter(key.split()[0] for key in keys if " " in key)
    word, count = next(iter(counts.most_common(1)), ("", 0))
    return word if count > max(2, len({key.removeprefix(f"{word} ") for key in keys}) / 2) else ""


def get_initial(answer: str, common_word: str = "") -> str | None:
    """Return the first character after any article and `common_word`, or None if it is the whole answer."""
    key = normalize_answer(answer).removeprefix(f"{common_word} ")
    key = unicodedata.normalize("NFC", key)  # Й is not И
    return key[0].upper()[0] if len(key) > 1 and key[0].isalnum() else None


def rank_initials(answers: Iterable[str], common_word: str = "") -> list[str]:
    """Return the initials by descending frequency, then the rest of A to Z if most of them are Latin."""
    counts = Counter(filter(None, (get_initial(answer, common_word) for answer in answers)))
    is_latin = 2 * sum(counts[letter] for letter in string.ascii_uppercase) > counts.total()
    observed = [initial for initial, _ in counts.most_common()]
    return list(dict.fromkeys([*observed, *(string.ascii_uppercase if is_latin else "")]))[:MAX_INITIALS]


def format_initial_condition(initial: str) -> str:
    kind = "digit" if initial.isdigit() else "letter" if initial != initial.lower() else "character"
    return f"It starts with the {kind} {initial}."
