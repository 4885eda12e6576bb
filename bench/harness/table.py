"""Results as Markdown tables, aligned so that they also read well on a terminal."""

from . import summary
from .allocators import BASELINE
from .rounds import Results
from .workloads import View

HEADINGS = {
    "time": "time",
    "memory": "peak memory",
    "user": "user time",
    "system": "system time",
    "faults": "page faults",
}
CAPTIONS = {
    View.RATIO: "as a ratio to the system's heap",
    View.DIFFERENCE: "beyond the system's heap",
    View.GROWTH: "as a ratio to the smaller run",
}


def markdown(rows: list[list[str]]) -> str:
    """The first row is the heading. All columns but the first are set flush right."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for first, *rest in [rows[0], rule, *rows[1:]]:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def amount(value: float, metric: str, sign: str = "") -> str:
    if metric == "memory":
        return f"{value / 2**20:{sign}.1f} MiB"
    if metric == "faults":
        return f"{value:{sign},.0f}"
    return f"{value * 1000:{sign}.2f} ms" if abs(value) < 0.05 else f"{value:{sign}.2f} s"


def metric_table(results: Results, metric: str) -> str:
    view = results.group.view
    figures = summary.figures(results, metric)
    columns = list(figures[BASELINE.name])

    def text(allocator: str, column: str) -> str:
        value = figures[allocator][column]
        if value is None:
            return "failed"
        if allocator == BASELINE.name and view is not View.GROWTH:
            cell = results.cells[allocator].get(column)
            return amount(summary.typical(cell, metric) or 0, metric) if cell else ""
        return amount(value, metric, "+") if view is View.DIFFERENCE else f"{value:.2f}"

    rows = [[allocator, *(text(allocator, column) for column in columns)] for allocator in figures]
    title = f"{results.group.title}: {HEADINGS[metric]}, {CAPTIONS[view]}"
    return f"{title}\n\n{markdown([['', *columns], *rows])}\n"


def failures(results: Results) -> list[str]:
    return [
        f"{allocator} failed on {workload}: {cell.failure}"
        for allocator, cells in results.cells.items()
        for workload, cell in cells.items()
        if cell.failure
    ]


def render(results: Results, metrics: list[str]) -> str:
    notes = failures(results) + [
        f"{allocator} printed on {workload}: {cell.warning}"
        for allocator, cells in results.cells.items()
        for workload, cell in cells.items()
        if cell.warning
    ]
    return "\n".join([*(metric_table(results, metric) for metric in metrics), *(f"{n}\n" for n in notes)])
