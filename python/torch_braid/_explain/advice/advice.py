"""One finding, as the text and the page show it."""

from __future__ import annotations

from dataclasses import dataclass

from torch_braid._explain.places import Place
from torch_braid._explain.source import statement_at
from torch_braid._explain.wording import format_seconds, format_share


@dataclass(frozen=True)
class Advice:
    kind: str
    stake: float | None  # the most seconds that the remedy could save; None if there is nothing to gain
    problem: str
    place: Place
    remedy: str

    @property
    def code(self) -> str:
        return statement_at(self.place.line)

    def title(self, whole_seconds: float) -> str:
        if self.stake is None:
            return f"Nothing to gain: {self.problem}"
        share = f" ({format_share(self.stake, whole_seconds)})" if self.stake <= whole_seconds else ""
        return f"Up to {format_seconds(self.stake)}{share}: {self.problem}"
