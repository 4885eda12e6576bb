"""How often the best guess at a placement is right. Half of the trials train it, and the rest score it."""

import math
import subprocess
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from . import measure, paths, table
from .allocators import Allocator

BOUND = 1 / 400
SIGNIFICANCE = 1e-4  # A table has about a hundred figures.
THREAD_BLOCKS, SCENE_BLOCKS = 64, 2048
THREAD_SCENES = {"first-thread": "A process's first new thread", "later-thread": "A thread after others"}
FREE_SCENES = {
    "free-one": "One block freed",
    "free-run": "64 adjacent blocks freed",
    "free-alternate": "Every second block freed",
    "free-all": "All blocks freed",
}

Blocks = Sequence[int]
Answers = Sequence[int | None]  # Of one trial, by position. None is an answer that no guess matches.


@dataclass(frozen=True)
class Score:
    hits: int
    tries: int

    @property
    def misses_bound(self) -> bool:
        """Whether the hits are too many for chance, by Chernoff's bound on the tail of a Poisson count."""
        expected = self.tries * BOUND
        if self.hits <= expected:
            return False
        return self.hits - expected - self.hits * math.log(self.hits / expected) < math.log(SIGNIFICANCE)

    def __str__(self) -> str:
        text = f"1 in {self.tries / self.hits:.0f}" if self.hits else f"0 of {self.tries}"
        return text + (" !" if self.misses_bound else "  ")


def commonest(answers: Iterable[int | None]) -> tuple[int, int]:
    """An answer and its count."""
    counts = Counter(answers)
    return max(((a, n) for a, n in counts.items() if a is not None), key=lambda p: p[1], default=(0, 0))


def best_guess(trials: Sequence[Answers]) -> Score:
    """Of one guess for all positions, unless a guess for each, or for the easiest alone, breaks the bound.

    Those two have fewer samples behind them, so they are only good for finding a weakness.
    """
    training, scoring = trials[: len(trials) // 2], trials[len(trials) // 2 :]
    columns = list(zip(*scoring, strict=True))
    overall, _ = commonest(chain.from_iterable(training))
    guesses = [commonest(column) for column in zip(*training, strict=True)]
    hits = [column.count(guess) for column, (guess, _) in zip(columns, guesses, strict=True)]
    easiest = max(range(len(guesses)), key=lambda position: guesses[position][1])

    tries = len(scoring) * len(columns)
    pooled = Score(sum(column.count(overall) for column in columns), tries)
    scores = [pooled, Score(sum(hits), tries), Score(hits[easiest], len(scoring))]
    return max((s for s in scores if s.misses_bound), key=lambda s: s.hits / s.tries, default=pooled)


def distances(blocks: Blocks) -> list[int]:
    return [after - before for before, after in pairwise(blocks)]


def neighbour_lags(trials: Sequence[Blocks]) -> list[Answers]:
    """For each block, how many allocations later the slot after it was taken; negative if earlier.

    One size may be served from slots of several sizes. So two blocks are neighbours if no slot fits between.
    """
    smallest_slot = min(min(distances(sorted(blocks))) for blocks in trials)

    def lags(blocks: Blocks) -> Answers:
        found: list[int | None] = [None] * len(blocks)
        for lower, upper in pairwise(sorted(range(len(blocks)), key=blocks.__getitem__)):
            if blocks[upper] - blocks[lower] < 2 * smallest_slot:
                found[lower] = upper - lower
        return found

    return [lags(blocks) for blocks in trials]


def heirs(freed: Blocks, fresh: Blocks) -> Answers:
    """For each freed block, which allocation took its place, and so became its old neighbours' neighbour."""
    order = {block: index for index, block in enumerate(fresh)}
    return [order.get(block) for block in freed if block]


def words(allocator: Allocator, program: str, *arguments: str | int) -> list[int]:
    command = [str(word) for word in (paths.PROGRAMS / program, *arguments)]
    environment = measure.clean_environment() | allocator.environment()
    return array("Q", subprocess.check_output(command, env=environment)).tolist()


def trials_of(allocator: Allocator, scene: str, size: int, trials: int, count: int) -> list[Blocks]:
    blocks = words(allocator, "bench_placements", scene, size, max(2, trials), count)
    return [blocks[start : start + count] for start in range(0, len(blocks), count)]


def along(answers: Answers) -> Score:
    """In one long run, each allocation is a trial."""
    return best_guess([[answer] for answer in answers])


def placements(title: str, trials: list[Blocks]) -> Iterator[tuple[str, Score]]:
    yield f"{title}: distance", best_guess([distances(blocks) for blocks in trials])
    yield f"{title}: neighbour", best_guess(neighbour_lags(trials))


def scores(allocator: Allocator, size: int, samples: int) -> Iterator[tuple[str, Score]]:
    growing = words(allocator, "bench_addresses", samples, size, samples)
    yield "A growing heap: distance", along(distances(growing))
    yield "A growing heap: neighbour", along(neighbour_lags([growing])[0])
    yield (
        "Each freed at once: distance",
        along(distances(words(allocator, "bench_addresses", 0, size, samples))),
    )

    for scene, title in THREAD_SCENES.items():
        yield from placements(
            title, trials_of(allocator, scene, size, samples // THREAD_BLOCKS, THREAD_BLOCKS)
        )
    for scene, title in FREE_SCENES.items():
        halves = trials_of(allocator, scene, size, samples // SCENE_BLOCKS, SCENE_BLOCKS)
        freed, fresh = halves[::2], halves[1::2]
        yield from placements(title, fresh)
        yield f"{title}: heir", best_guess(list(map(heirs, freed, fresh)))


def render(allocator: Allocator, sizes: list[int], samples: int) -> tuple[str, bool]:
    """The table, and whether every figure keeps to the bound."""
    columns = [dict(scores(allocator, size, samples)) for size in sizes]
    rows = [["Bytes", *map(str, sizes)]]
    rows += [[title, *(str(column[title]) for column in columns)] for title in columns[0]]
    passed = not any(score.misses_bound for column in columns for score in column.values())
    title = f"The success of the best guess; ! is better than 1 in {1 / BOUND:.0f} beyond doubt"
    return f"{title}\n\n{table.markdown(rows)}\n", passed
