"""Count a calibration's set-up calls against its limit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from core.backends.base import Backend, ModelInfo, Reply, ReplyStatus, Request
from core.progress import Monitor

Item = TypeVar("Item")


@dataclass
class CallBudget:
    """Reading one prompt's probabilities counts as one call, even if they were already stored."""

    max_calls: int
    monitor: Monitor
    used_calls: int = 0
    withheld_calls: int = 0  # set aside for a later stage
    scaled_range: tuple[int, int] | None = None  # if set, `scale_limit` moves `max_calls` within it

    def scale_limit(self, needed_calls: int) -> None:
        """Leave room for `needed_calls` more, unless the user set the limit."""
        if self.scaled_range:
            minimum, maximum = self.scaled_range
            self.max_calls = min(max(self.used_calls + self.withheld_calls + needed_calls, minimum), maximum)

    @property
    def remaining_calls(self) -> int:
        return max(0, self.max_calls - self.withheld_calls - self.used_calls)

    def reserve_calls(self, items: Iterable[Item], share: float = 1.0, calls_per_item: int = 1) -> list[Item]:
        """Charge for and return as many leading `items` as fit in `share` of the remaining calls."""
        reserved = list(islice(items, int(self.remaining_calls * share) // calls_per_item))
        self.used_calls += len(reserved) * calls_per_item
        return reserved

    def start_stage(self, stage: str, items: Iterable[Item], share: float = 1.0) -> list[Item]:
        """Reserve one call per item, and report a progress stage of that size."""
        reserved = self.reserve_calls(items, share)
        self.monitor.set_stage(stage, 0, len(reserved))
        return reserved


@dataclass
class BudgetedBackend:
    """Charges each call to `budget`. A call that exceeds it fails without being sent."""

    backend: Backend
    budget: CallBudget

    @property
    def info(self) -> ModelInfo:
        return self.backend.info

    def generate(self, requests: Iterable[Request]) -> Iterator[Reply]:
        remaining = iter(requests)
        yield from self.backend.generate(self.budget.reserve_calls(remaining))
        yield from (
            Reply(request.id, ReplyStatus.FAILED, "", "Over the call budget.") for request in remaining
        )
