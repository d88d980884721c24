"""The traces of a method's runs, as a sorted text file with one line for each run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.cost.simulation import Trace

_COLUMNS = "# problem workers seed budget, then cost:rank for each better model"


class Search(NamedTuple):
    problem: str
    workers: int
    seed: int


class Record(NamedTuple):
    budget: int
    trace: Trace


@dataclass
class Traces:
    version: str = ""
    """Of the library that made them."""
    records: dict[Search, Record] = field(default_factory=dict)

    def covers(self, search: Search, budget: int) -> bool:
        return search in self.records and self.records[search].budget >= budget

    def runs(self, problem: str, workers: int, budget: int) -> list[Trace]:
        """Return the runs that went at least as far as `budget`, cut off there."""
        return [
            [(cost, rank) for cost, rank in record.trace if cost <= budget]
            for record in self._reaching(problem, workers, budget)
        ]

    def common_budget(self, problem: str, workers: int, budget: int) -> int:
        """Return how far all of those runs went."""
        return min(record.budget for record in self._reaching(problem, workers, budget))

    def _reaching(self, problem: str, workers: int, budget: int) -> list[Record]:
        return [
            record
            for search, record in self.records.items()
            if (search.problem, search.workers) == (problem, workers) and record.budget >= budget
        ]


def load(path: Path) -> Traces:
    if not path.exists():
        return Traces()
    heading, _, *lines = path.read_text().splitlines()
    traces = Traces(heading.removeprefix("# "))
    for line in lines:
        problem, workers, seed, budget, *pairs = line.split()
        trace = [(float(cost), float(rank)) for cost, rank in (pair.split(":") for pair in pairs)]
        traces.records[Search(problem, int(workers), int(seed))] = Record(int(budget), trace)
    return traces


def save(traces: Traces, path: Path) -> None:
    lines = [f"# {traces.version}", _COLUMNS]
    for search, (budget, trace) in sorted(traces.records.items()):
        pairs = [f"{cost:.2f}:{round(rank, 2):g}" for cost, rank in trace]
        lines.append(" ".join(map(str, [*search, budget, *pairs])))
    draft = path.with_suffix(".draft")
    draft.write_text("\n".join(lines) + "\n")
    draft.replace(path)
