"""Decide whether a row is retried after a rejected attempt, and in which stratum."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from core.answers.outcome import Outcome
from core.prompt.distribution import StratumDistribution
from core.prompt.model import Stratum
from core.sampling.attempts import MAX_REJECTIONS, UNUSABLE_OUTCOMES, Attempt
from core.seeds import derive_seed

MISSES_PER_REDRAW = 3
MAX_FALLBACK_DRAWS = 100  # to find a stratum in which the row has not been cut off


@dataclass(slots=True)
class PendingRow:
    index: int
    planned_stratum: Stratum
    base_stratum: Stratum  # where malformed replies are retried; a fallback does not change it
    stratum: Stratum  # of the next attempt
    attempt_count: int = 0
    malformed_count: int = 0  # in the base stratum
    miss_count: int = 0  # duplicate and off-stratum replies
    cut_off_strata: tuple[Stratum, ...] = ()  # the base stratum, and the fallbacks tried since
    last_failure: Outcome | None = None  # in the planned stratum


@dataclass(frozen=True)
class RetryPolicy:
    """The defaults are the paper's (§3.4): redraw on "Invalid", and retry nothing else."""

    max_rejections: int = MAX_REJECTIONS
    max_malformed: int = 1
    redraw_cut_off: bool = False  # after `max_malformed`, move a cut-off row to a fallback stratum
    misses_per_redraw: int = MISSES_PER_REDRAW

    def schedule_retry(
        self, row: PendingRow, attempt: Attempt, distribution: StratumDistribution, seed: int
    ) -> bool:
        """Set the stratum of the attempt after the rejected `attempt`. Return False to abandon `row`."""
        is_malformed, is_cut_off = attempt.outcome in UNUSABLE_OUTCOMES, attempt.outcome is Outcome.CUT_OFF
        is_base = attempt.stratum == row.base_stratum
        if is_cut_off:
            row.cut_off_strata = (attempt.stratum,) if is_base else (*row.cut_off_strata, attempt.stratum)
        if is_malformed:
            # No redraw yet, or strata with longer replies would lose their share. A fallback attempt counts
            # as a rejection instead, so a later pass with a higher token limit returns to the base stratum.
            row.malformed_count += is_base
        elif attempt.outcome is Outcome.NOT_ACCEPTED:  # no redraw, so that a filter cannot shift the shares
            row.base_stratum = attempt.stratum
        else:
            row.base_stratum = attempt.stratum
            row.miss_count += attempt.outcome is not Outcome.DECLINED
            if attempt.outcome is Outcome.DECLINED or row.miss_count % self.misses_per_redraw == 0:
                row.base_stratum = next(_iter_redraws(row, distribution, seed))
        if row.attempt_count - row.malformed_count >= self.max_rejections:
            return False
        if not is_malformed or row.malformed_count < self.max_malformed:
            row.stratum = row.base_stratum
            return True
        if is_cut_off and self.redraw_cut_off:
            for stratum in itertools.islice(_iter_redraws(row, distribution, seed), MAX_FALLBACK_DRAWS):
                if stratum not in row.cut_off_strata:
                    row.stratum = stratum
                    return True
        return False


def _iter_redraws(row: PendingRow, distribution: StratumDistribution, seed: int) -> Iterator[Stratum]:
    """Yield independent draws among the strata that have the row's pinned options."""
    rng = random.Random(derive_seed(seed, row.index, row.attempt_count))
    pinned_options = distribution.get_pinned_options(row.base_stratum)
    while True:
        yield distribution.sample_stratum(rng, pinned_options)
