"""The chart of time against misuses stopped, as SVG."""

import math
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 720, 440
LEFT, RIGHT, TOP, BOTTOM = 70, 620, 50, 380
LABEL_WIDTH, LABEL_HEIGHT = 90, 15


@dataclass(frozen=True)
class Point:
    name: str
    time: float
    stopped: int
    ours: bool


def text(x: float, y: float, content: str, attributes: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(content)}</text>'


def grid_line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="#ddd"/>'


def render(points: list[Point], misuses: int) -> str:
    # Time is on a logarithmic axis, so that one slow allocator does not crowd the rest together.
    low = min(point.time for point in points) / 1.06
    high = max(point.time for point in points) * 1.06

    def x_of(time: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(time / low) / math.log(high / low)

    def y_of(share: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * share

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for time in (0.5, 0.8, 0.9, 1, 1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 10, 15, 20):
        if low <= time <= high:
            parts += [
                grid_line(x_of(time), TOP, x_of(time), BOTTOM),
                text(x_of(time), BOTTOM + 18, f"{time:g}"),
            ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(grid_line(LEFT, y_of(share), RIGHT, y_of(share)))
        parts.append(text(LEFT - 8, y_of(share) + 4, f"{share:.0%}", 'text-anchor="end"'))
    middle = (LEFT + RIGHT) / 2
    parts.append(text(middle, 24, "Up and to the left is better", 'text-anchor="middle" font-weight="bold"'))
    parts.append(text(middle, BOTTOM + 42, "Time of real programs, as a ratio to the system's heap"))
    turned = 'text-anchor="middle" transform="rotate(-90)"'
    parts.append(text(-(TOP + BOTTOM) / 2, 20, f"Misuses stopped, of {misuses}", turned))

    labels: list[tuple[float, float]] = []
    for point in sorted(points, key=lambda point: -point.stopped):
        x, y = x_of(point.time), y_of(point.stopped / misuses)
        colour = "#0b62c4" if point.ours else "#666"
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" fill="{colour}"/>')
        while any(abs(x - u) < LABEL_WIDTH and abs(y - v) < LABEL_HEIGHT for u, v in labels):
            y += LABEL_HEIGHT
        labels.append((x, y))
        parts.append(text(x + 9, y + 4, f"{point.name} ({point.stopped})", f'fill="{colour}"'))

    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
