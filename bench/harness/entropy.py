"""Measures how predictable an allocator is: where the next block lands, and when a freed one returns."""

import argparse
import math
import subprocess
import sys
from collections import Counter
from itertools import pairwise

from . import allocators, guesses, paths, table
from .allocators import Allocator

HORIZONS = (1, 64, 256, 1024, 4096, 16384, 65536)
THRESHOLDS = ("off", "64K", "256K", "1M", "4M")


def addresses(allocator: Allocator, live: int, size: int, count: int) -> list[int]:
    return guesses.words(allocator, "bench_addresses", live, size, count)


def predictability(blocks: list[int]) -> tuple[float, float]:
    """The entropy, in bits, of the distance to the next block, and the odds against the best fixed guess."""
    distances = Counter(after - before for before, after in pairwise(blocks))
    total = distances.total()
    return sum(n / total * math.log2(total / n) for n in distances.values()), total / max(distances.values())


def class_sizes(largest: int) -> list[int]:
    """A request in each step of 16 bytes up to 256, and then in each eighth of a doubling."""
    steps = [
        *range(16, 257, 16),
        *((8 + eighth) << shift for shift in range(5, 18) for eighth in range(1, 9)),
    ]
    return [step - 8 for step in steps if step <= largest]


def placement_table(allocator: Allocator, sizes: list[int], samples: int) -> str:
    rows = [["Bytes", "Growing: bits", "Best guess", "Freed at once: bits", "Best guess"]]
    for size in sizes:
        count = min(samples, 2**30 // size)
        rows.append([str(size)])
        for live in (count, 0):
            bits, odds = predictability(addresses(allocator, live, size, count))
            rows[-1] += [f"{bits:.1f}", f"1 in {odds:.0f}"]
    return f"The distance to the next block\n\n{table.markdown(rows)}\n"


def reuse_chances(blocks: list[int]) -> tuple[list[float], int | None]:
    """Of blocks freed at once: the share that returns within each horizon, and the soonest that any does."""
    following: dict[int, int] = {}
    waits = []
    for index in reversed(range(len(blocks))):
        if index < len(blocks) - HORIZONS[-1]:
            waits.append(following.get(blocks[index], math.inf) - index)
        following[blocks[index]] = index
    soonest = min(waits)
    chances = [sum(wait <= horizon for wait in waits) / len(waits) for horizon in HORIZONS]
    return chances, None if soonest == math.inf else int(soonest)


def with_threshold(allocator: Allocator, threshold: str) -> Allocator:
    held = ("quarantine=on", f"quarantine_min={threshold}", f"quarantine_max={threshold}")
    options = ("quarantine=off",) if threshold == "off" else held
    return Allocator(f"threshold {threshold}", allocator.library, allocator.options + options)


def reuse_table(allocator: Allocator, size: int, samples: int) -> str:
    variants = [allocator]
    if allocator.library == paths.LIBRARY:
        variants += [with_threshold(allocator, threshold) for threshold in THRESHOLDS]
    rows = [["", "Soonest", *map(str, HORIZONS)]]
    for variant in variants:
        chances, soonest = reuse_chances(addresses(variant, 0, size, samples + HORIZONS[-1]))
        rows.append([variant.name, str(soonest or "never"), *(f"{chance:.2%}" for chance in chances)])
    title = f"The chance that a freed block of {size} bytes returns within N allocations"
    return f"{title}\n\n{table.markdown(rows)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/entropy", description=__doc__, epilog=allocators.SYNTAX)
    parser.add_argument("allocator", nargs="?", default="balanced", help="or `system`; default: %(default)s")
    parser.add_argument(
        "--sizes", type=int, nargs="*", default=class_sizes(65536), help="default: each class to 64 KiB"
    )
    parser.add_argument(
        "--reuse-sizes", type=int, nargs="*", default=[64, 1024, 4096], help="default: %(default)s"
    )
    parser.add_argument(
        "--guess-sizes", type=int, nargs="*", default=[24, 100, 500, 1500, 4000], help="default: %(default)s"
    )
    parser.add_argument(
        "--samples", type=int, default=200_000, help="allocations for each figure; default: %(default)s"
    )
    parser.add_argument("--no-build", action="store_true", help="use dist/ and build/ as they are")
    args = parser.parse_args()
    if args.samples < 2 or not all(0 < size <= 2**24 for size in args.sizes + args.reuse_sizes):
        parser.error("--samples must be at least 2, and sizes from 1 byte to 16 MiB")
    if args.guess_sizes and (args.samples < 100 or not all(0 < size <= 4096 for size in args.guess_sizes)):
        parser.error("guesses need at least 100 samples, and sizes from 1 byte to 4 KiB")
    try:
        if not args.no_build:
            subprocess.run(
                [paths.ROOT / "scripts/build", "linux", "products", "bench"], stdout=sys.stderr, check=True
            )
        allocator = allocators.BASELINE if args.allocator == "system" else allocators.parse(args.allocator)
        if args.sizes:
            print(placement_table(allocator, args.sizes, args.samples), flush=True)
        for size in args.reuse_sizes:
            print(reuse_table(allocator, size, args.samples), flush=True)
        if args.guess_sizes:
            text, passed = guesses.render(allocator, args.guess_sizes, args.samples)
            print(text)
            sys.exit(0 if passed else 1)
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/entropy: {error}")
