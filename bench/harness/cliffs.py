"""Runs the cliffs, and holds each allocator's cost against the bounds."""

import math
import random
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

from . import measure, table
from .allocators import BASELINE, Allocator
from .cliff_table import MIB, Bytes, Cliff
from .rounds import Progress

TIME_FACTOR, TIME_SLACK = 5, 0.2
MEMORY_FACTOR, MEMORY_SLACK = 2, 32 * MIB
FIT_SHARE = 0.85
GROWTH_FACTOR = 15  # "About ten": a larger heap misses the caches more often, on any allocator.

BASELINE_SECONDS = 30
TIMED_OUT = 142


@dataclass(frozen=True)
class Cost:
    seconds: float
    size: float


@dataclass
class Cell:
    """What one allocator did on one cliff at one scale."""

    runs: list[Cost] = field(default_factory=list)
    failure: str | None = None
    printed: str = ""
    elapsed: float = 0  # In the last run, with the start of the process.

    @property
    def cost(self) -> Cost | None:
        if self.failure or not self.runs:
            return None
        return Cost(
            statistics.median(run.seconds for run in self.runs),
            statistics.median(run.size for run in self.runs),
        )


Cells = dict[int, Cell]  # By scale.


@dataclass
class Result:
    cliff: Cliff
    cells: dict[str, Cells]  # By allocator.

    def misses(self, allocator: str, scale: int) -> list[str]:
        own, base = self.cells[allocator], self.cells[BASELINE.name]
        cost, base_cost = own[scale].cost, base[scale].cost
        if cost is None or base_cost is None:
            return [failure] if (failure := own[scale].failure) else []
        found = [f"printed: {own[scale].printed}"] if own[scale].printed else []
        found += ["time"] * (scale <= self.cliff.row.full_scale and too_slow(cost, base_cost))
        found += too_big(self.cliff, cost, base_cost)
        smaller, base_smaller = own[1].cost, base[1].cost
        if scale > 1 and smaller and base_smaller and not outgrows(base_cost, base_smaller):
            found += ["growth"] * outgrows(cost, smaller)
        return found

    @property
    def passed(self) -> bool:
        return not any(self.misses(name, scale) for name in self.cells for scale in self.cliff.row.scales)


def too_slow(cost: Cost, base: Cost) -> bool:
    return cost.seconds > max(TIME_FACTOR * base.seconds, base.seconds + TIME_SLACK)


def too_big(cliff: Cliff, cost: Cost, base: Cost) -> list[str]:
    if cliff.row.reports is not Bytes.FIT:
        return ["memory"] * (cost.size > MEMORY_FACTOR * base.size + MEMORY_SLACK)
    # Under `ulimit -v`, what has to fit follows from the bound on memory.
    least = FIT_SHARE * base.size if cliff.system == "win32" else (base.size - MEMORY_SLACK) / MEMORY_FACTOR
    return ["fit"] * (cost.size < least)


def outgrows(larger: Cost, smaller: Cost) -> bool:
    return (
        larger.seconds > GROWTH_FACTOR * smaller.seconds + TIME_SLACK
        or larger.size > GROWTH_FACTOR * smaller.size + MEMORY_SLACK
    )


def add_run(cell: Cell, cliff: Cliff, scale: int, allocator: Allocator, seconds: int) -> None:
    start = time.monotonic()
    try:
        run = measure.run(cliff.at(scale, seconds), allocator)
        cell.runs.append(Cost(*map(float, run.stdout.split())))
        # A report, a fallback or a library that did not load all show there.
        cell.printed = cell.printed or measure.first_line(run.stderr)
    except measure.RunFailed as failure:
        cell.failure = f"over {seconds} s" if failure.exit_code == TIMED_OUT else str(failure)
    cell.elapsed = time.monotonic() - start


def run_round(result: Result, allocators: list[Allocator], scale: int) -> None:
    base = result.cells[BASELINE.name][scale]
    if not base.failure:
        add_run(base, result.cliff, scale, BASELINE, BASELINE_SECONDS)
    if base.failure:
        return
    for allocator in random.sample(allocators, len(allocators)):
        cells = result.cells[allocator.name]
        hopeless = scale > 1 and (cells[1].failure or "time" in result.misses(allocator.name, 1))
        if hopeless or cells[scale].failure:
            continue
        allowed = TIME_FACTOR * base.elapsed
        if scale > result.cliff.row.full_scale:
            allowed = max(allowed, GROWTH_FACTOR * cells[1].runs[-1].seconds)
        # Twice the bound and more, so that a busy machine does not turn a pass into a time-out.
        seconds = min(math.ceil(2 + 2 * allowed), measure.TIMEOUT_SECONDS // 2)
        add_run(cells[scale], result.cliff, scale, allocator, seconds)


def run(cliffs: list[Cliff], allocators: list[Allocator], rounds: int) -> list[Result]:
    progress = Progress()
    results = []
    for cliff in cliffs:
        able = [a for a in allocators if a.runs_on_windows or not cliff.needs_wine]
        scales = cliff.row.scales
        result = Result(cliff, {a.name: {scale: Cell() for scale in scales} for a in [BASELINE, *able]})
        for number in range(1, rounds + 1):
            progress.show(f"cliffs: {cliff.name}", f"round {number} of {rounds}")
            for scale in scales:
                run_round(result, able, scale)
        results.append(result)
    progress.clear()
    return results


def cell_text(result: Result, allocator: str, scale: int) -> str:
    if allocator not in result.cells:
        return ""
    cell = result.cells[allocator][scale]
    if cell.cost is None:
        return "failed !" if cell.failure else "not run"
    reports = result.cliff.row.reports
    suffix = "" if reports is Bytes.PEAK else f" {reports.value}"
    mark = " !" if result.misses(allocator, scale) else "  "
    return f"{cell.cost.seconds:.3f} s / {cell.cost.size / MIB:4.0f} MiB{suffix}{mark}"


def render(results: list[Result]) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.cells))
    rows = [["", "arguments", *names, "misses"]]
    for result in results:
        row = result.cliff.row
        for scale in row.scales:
            missed = [f"{n}: {', '.join(found)}" for n in result.cells if (found := result.misses(n, scale))]
            rows.append(
                [
                    result.cliff.name + (f" x{scale}" if scale > 1 else ""),
                    " ".join(row.arguments(scale)),
                    *(cell_text(result, name, scale) for name in names),
                    "; ".join(missed),
                ]
            )
    # The last column can hold a long message, which must not widen every line.
    lines = table.markdown([row[:-1] for row in rows]).splitlines()
    notes = [rows[0][-1], "---", *(row[-1] for row in rows[1:])]
    body = "\n".join(f"{line} {note} |" for line, note in zip(lines, notes, strict=True))
    missing = sum(not result.passed for result in results)
    return f"Cliffs: CPU time / peak memory\n\n{body}\n\n{missing} of {len(results)} cliffs have a miss.\n"


def as_json(results: list[Result]) -> dict[str, Any]:
    return {
        result.cliff.name: {
            name: {
                f"x{scale}": {"runs": [vars(run) for run in cell.runs], "misses": result.misses(name, scale)}
                for scale, cell in cells.items()
            }
            for name, cells in result.cells.items()
        }
        for result in results
    }
