"""Compares SecHeap's profiles with the system's heap and other allocators, in interleaved rounds."""

import argparse
import dataclasses
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scripts.browser import desktop

from . import allocators, chart, measure, misuses, paths, rounds, summary, table
from .allocators import BASELINE, NOISE, Allocator
from .workloads import GROUPS, Group, View

FORMAT = 1


def names_from(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(dict.fromkeys(known))}")
        return text.split(",")

    return parse


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {g.name:9} {g.title}: {', '.join(w.name for w in g.workloads)}" for g in GROUPS)
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"Lists are parted by commas. Groups and workloads:\n{listing}\n\n{allocators.SYNTAX}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-g", "--groups", type=names_from([g.name for g in GROUPS]), help="default: all but defences")
    add(
        "-w",
        "--workloads",
        type=names_from([w.name for g in GROUPS for w in g.workloads]),
        help="default: all",
    )
    add("-a", "--allocators", help="default: each profile, and scudo; strict only for programs")
    add("-p", "--preload", action="append", default=[], metavar="[NAME=]PATH", help="one more allocator")
    add("-r", "--rounds", type=int, default=5, help="default: %(default)s")
    add(
        "-m",
        "--metrics",
        type=names_from(list(summary.METRICS)),
        default="time,memory",
        help=f"of {summary.METRICS}",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=paths.ROOT / "build/bench",
        help="for the results; default: build/bench",
    )
    add("--no-noise", action="store_true", help="do not run the system's heap against itself")
    add("--no-build", action="store_true", help="use dist/ and build/ as they are")
    args = parser.parse_args()

    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    named = args.allocators.split(",") if args.allocators else [*allocators.PROFILES, "scudo"]
    args.specifications = named + args.preload
    args.groups = chosen_groups(args.groups, args.workloads)
    if not args.groups:
        parser.error("those groups have none of those workloads")
    return args


def chosen_groups(names: list[str] | None, workloads: list[str] | None) -> list[Group]:
    def wanted(group: Group, workload: str) -> bool:
        pair = workload.removesuffix("-x10") if group.view is View.GROWTH else workload
        return not workloads or pair in workloads or f"{pair}-x10" in workloads

    groups = [group for group in GROUPS if (group.name in names if names else group.name != "defences")]
    groups = [dataclasses.replace(g, workloads=[w for w in g.workloads if wanted(g, w.name)]) for g in groups]
    return [group for group in groups if group.workloads]


def build(with_windows: bool) -> None:
    steps = [["setup", "tests"], ["build", "linux", "products", "bench"]]
    if with_windows:
        steps += [["setup", "tests", "win64"], ["build", "win32", "win64", "products"]]
    for script, *arguments in steps:
        subprocess.run([paths.ROOT / "scripts" / script, *arguments], stdout=sys.stderr, check=True)


@contextmanager
def wine_server() -> Iterator[None]:
    subprocess.run([paths.WINE, "--start"], check=True)
    try:
        yield
    finally:
        subprocess.run([paths.WINE, "--stop"], check=True)


def run_group(group: Group, chosen: list[Allocator], args: argparse.Namespace) -> rounds.Results:
    controls = [BASELINE] if args.no_noise else [BASELINE, NOISE]
    if group.name == "defences":
        return rounds.run_group(group, controls + allocators.each_defence(), args.rounds)
    if group.only_allocates and not args.allocators:
        chosen = [a for a in chosen if not a.maps_memory_twice]
    if group.name != "wine":
        return rounds.run_group(group, controls + chosen, args.rounds)
    with desktop() if any(w.name == "browser" for w in group.workloads) else wine_server():
        return rounds.run_group(group, controls + [a for a in chosen if a.runs_on_windows], args.rounds)


def machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[0]}, Linux {platform.release()}, {' '.join(platform.libc_ver())}"


def as_json(results: rounds.Results) -> dict[str, Any]:
    return {
        "view": results.group.view.name.lower(),
        "figures": {metric: summary.figures(results, metric) for metric in summary.METRICS},
        "runs": {
            a: {w: dataclasses.asdict(c) for w, c in cells.items()} for a, cells in results.cells.items()
        },
    }


def weigh_against_misuses(
    real: rounds.Results, chosen: list[Allocator], folder: Path
) -> tuple[str, dict[str, Any]]:
    """Draws the chart, and gives its figures as a table and for the JSON."""
    total = len(misuses.cases())
    rows = [["", "time", "peak memory", f"stopped, of {total}"]]
    stopped, points = {}, []
    for allocator in [BASELINE, *chosen]:
        time, memory = (
            summary.row(real, allocator.name, metric)[summary.MEAN] for metric in ("time", "memory")
        )
        count = stopped[allocator.name] = misuses.count_stopped(allocator)
        if time is None or memory is None or count is None:
            rows.append([allocator.name, *["failed"] * 3])
            continue
        rows.append([allocator.name, f"{time:.2f}", f"{memory:.2f}", str(count)])
        points.append(chart.Point(allocator.name, time, count, ours=allocator.library == paths.LIBRARY))
    (folder / "chart.svg").write_text(chart.render(points, total))
    return f"Real programs against misuses stopped\n\n{table.markdown(rows)}\n", {
        "cases": total,
        "stopped": stopped,
    }


def compare(args: argparse.Namespace) -> bool:
    if not args.no_build:
        build(with_windows=any(group.name == "wine" for group in args.groups))
    chosen = [allocators.parse(text) for text in args.specifications]
    if len({allocator.name for allocator in [BASELINE, NOISE, *chosen]}) != len(chosen) + 2:
        raise ValueError("two allocators have the same name; tell them apart with NAME=")
    args.output.mkdir(parents=True, exist_ok=True)

    document: dict[str, Any] = {"format": FORMAT, "machine": machine(), "rounds": args.rounds, "groups": {}}
    sections = [f"{machine()}; medians of {args.rounds} interleaved rounds\n"]
    print(sections[0])
    passed = True
    for group in args.groups:
        results = run_group(group, chosen, args)
        passed = passed and not table.failures(results)
        document["groups"][group.name] = as_json(results)
        sections.append(table.render(results, args.metrics))
        if group.name == "real":
            text, document["misuses"] = weigh_against_misuses(results, chosen, args.output)
            sections[-1] += f"\n{text}"
        print(sections[-1], flush=True)
        # Written after each group, so that an interrupted run keeps what it has.
        (args.output / "results.json").write_text(json.dumps(document, indent=1))
        (args.output / "results.md").write_text("\n".join(sections))
    print(f"Results are in {args.output}", file=sys.stderr)
    return passed


def main() -> None:
    args = parse_arguments()
    try:
        sys.exit(0 if compare(args) else 1)
    except (ValueError, OSError, measure.RunFailed, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
