"""The samples of a run, and their JSON form. Everything shown is worked out from these."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Key = tuple[str, str, str]  # bed, work, stack


@dataclass
class Cell:
    """One work by one stack on one bed."""

    bed: str
    work: str
    stack: str
    samples: list[dict[str, Any]] = field(default_factory=list)  # one for each round
    misordered: int = 0
    corrupt: int = 0
    problem: str | None = None  # why it could not run, or not to the end
    seconds: float = 0  # spent on it, with the start of jobs

    def values(self, metric: str) -> list[float]:
        return [sample[metric] for sample in self.samples if metric in sample]

    def median(self, metric: str) -> float:
        return statistics.median(self.values(metric))

    def spread(self, metric: str) -> float:
        """Half the range of the rounds, as a share of the median."""
        values = self.values(metric)
        return (max(values) - min(values)) / 2 / (self.median(metric) or 1)

    @property
    def sound(self) -> bool:
        return not (self.problem or self.misordered or self.corrupt)


@dataclass
class Results:
    about: dict[str, str]  # the command, the machine and the versions
    settings: dict[str, dict[str, str]] = field(default_factory=dict)  # of each stack
    cells: list[Cell] = field(default_factory=list)

    def cell(self, bed: str, work: str, stack: str) -> Cell | None:
        return next((c for c in self.cells if (c.bed, c.work, c.stack) == (bed, work, stack)), None)

    def best(self, bed: str, work: str, stacks: Sequence[str], metric: str) -> Cell | None:
        """The cell with the best median, among those of these stacks that have one."""
        cells = [c for stack in stacks if (c := self.cell(bed, work, stack)) and c.samples]
        pick = min if metric in ("us", "ms", "later_ms", "pause_ms") else max
        return pick(cells, key=lambda cell: cell.median(metric), default=None)

    def updated(self, later: "Results") -> "Results":
        """This run, with the beds that a later one measured again."""
        beds = list(dict.fromkeys(cell.bed for cell in later.cells))
        return Results(
            self.about | {f"Run of {', '.join(beds)}": later.about["Run"]},
            later.settings | self.settings,
            [cell for cell in self.cells if cell.bed not in beds] + later.cells,
        )

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        return cls(saved["about"], saved["settings"], [Cell(**cell) for cell in saved["cells"]])
