"""Runs real programs' own test suites with and without SecHeap, and compares the results.

Each test runs under SecHeap, and plainly too unless it passed. A report from any process is a difference.
A run goes on where the last one with the same products stopped, and tries the differences again. The plain
outcomes are kept for every later run. It needs `scripts/build`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from scripts.comparison.journal import Journal, fingerprint
from scripts.comparison.running import Outcome, Protection, run_test
from scripts.comparison.suites import ROOT, SUITES, WINE, Suite, WindowsCPython
from scripts.comparison.verdicts import Result, Verdict, excuse, judge


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/suites", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"default: {' '.join(SUITES)}")
    add("--profile", default="balanced", choices=("compat", "fast", "balanced", "sweep", "strict"))
    add("--only", default="", metavar="REGEX", help="the tests whose names match")
    add("--both", action="store_true", help="run every test plainly too")
    add("--baseline", action="store_true", help="only run plainly, and keep the outcomes")
    add("--again", action="store_true", help="also run the tests that have a result")
    add("--summary", action="store_true", help="run nothing, and show the results so far")
    add("--jobs", type=int, default=2 * len(os.sched_getaffinity(0)), help="default: twice the cores")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="for one run of one test; default: 900")
    add("--dist", type=Path, default=ROOT / "dist", help="the products, which are copied at the start")
    add("--results", type=Path, default=ROOT / "build/suite-results", help="where results and logs are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {' '.join(unknown)}")
    for system in {SUITES[name].system for name in arguments.suites or SUITES}:
        if not arguments.baseline and not (arguments.dist / system).is_dir():
            parser.error(f"there is no {arguments.dist / system}: run scripts/build")
    return arguments


class Comparison:
    """One suite, with and without the products in `dist`."""

    def __init__(self, suite: Suite, dist: Path, arguments: argparse.Namespace) -> None:
        self.suite, self.timeout, self.both = suite, arguments.timeout, arguments.both
        self.protection = Protection(dist, ["--profile", arguments.profile, "--set", "system_log=off"])
        folder = arguments.results.resolve() / suite.name
        programs = suite.programs.resolve().name
        self.baseline = Journal(folder / "plain", programs, Outcome)
        self.results = Journal(
            folder / arguments.profile, programs + fingerprint(dist / suite.system), Result
        )

    def run_plainly(self, test: str) -> Outcome:
        outcome = run_test(self.suite, test, None, self.baseline.log(test), self.timeout)
        self.baseline.add(test, outcome)
        return outcome

    def compare(self, test: str) -> str:
        result = judge(
            lambda: run_test(self.suite, test, self.protection, self.results.log(test), self.timeout),
            lambda: self.run_plainly(test),
            self.baseline.entries.get(test),
            self.both,
        )
        self.results.add(test, result)
        return excuse(self.suite.name, test, result).verdict

    def judged(self, tests: list[str]) -> dict[str, Result]:
        stored = self.results.entries
        return {test: excuse(self.suite.name, test, stored[test]) for test in tests if test in stored}


def run_all(name: str, tests: list[str], run: Callable[[str], object], jobs: int) -> None:
    pool = ThreadPoolExecutor(jobs)
    running = {pool.submit(run, test): test for test in tests}
    try:
        for done, future in enumerate(as_completed(running), 1):
            print(f"[{done}/{len(tests)}] {name} {running[future]}: {future.result()}", flush=True)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def summarise_baseline(comparison: Comparison, tests: list[str]) -> bool:
    outcomes = [outcome for test, outcome in comparison.baseline.entries.items() if test in tests]
    passed = sum(outcome.passed for outcome in outcomes)
    print(f"== {comparison.suite.name}, plainly: {len(outcomes)} of {len(tests)} tests, {passed} passed")
    return bool(tests) and len(outcomes) == len(tests)


def summarise(comparison: Comparison, tests: list[str]) -> bool:
    """True if every test has run, and none differs without a known reason."""
    results = comparison.judged(tests)
    counts = Counter(result.verdict for result in results.values())
    cases = sum(result.cases for result in results.values())
    name, logs = comparison.suite.name, comparison.results.folder
    print(f"== {name}: {len(results)} of {len(tests)} tests, {cases:,} cases; logs in {logs}")
    for verdict in filter(counts.get, Verdict):
        print(f"{counts[verdict]:6} {verdict}")
        for test, result in results.items():
            if result.verdict == verdict and (result.detail or verdict == Verdict.HANGS_ALIKE):
                print(f"         {test}\n{textwrap.indent(result.detail, ' ' * 11)}".rstrip())
    return bool(tests) and len(results) == len(tests) and not counts[Verdict.DIFFERENT]


def check(suite: Suite, dist: Path, arguments: argparse.Namespace) -> bool:
    comparison = Comparison(suite, dist, arguments)
    listing = comparison.baseline.folder.with_name("tests.txt")
    if not arguments.summary:
        if isinstance(suite, WindowsCPython):
            # Wine's server makes the sockets, so it too must run in these namespaces.
            os.environ["SECHEAP_WINEPREFIX"] = str(listing.with_name("wine"))
            subprocess.run([WINE, "--start"], check=True)
        listing.write_text("\n".join(suite.tests()))
    names = listing.read_text().split() if listing.exists() else []
    tests = [test for test in names if re.search(arguments.only, test)]
    if arguments.baseline:
        settled = set(comparison.baseline.entries)
    else:
        settled = {t for t, result in comparison.judged(tests).items() if result.verdict != Verdict.DIFFERENT}
    if not arguments.summary:
        left = [test for test in tests if arguments.again or test not in settled]
        run_all(
            suite.name,
            left,
            comparison.run_plainly if arguments.baseline else comparison.compare,
            arguments.jobs,
        )
    return (summarise_baseline if arguments.baseline else summarise)(comparison, tests)


def main() -> int:
    arguments = parse_arguments()
    del os.environ["PYTHONPATH"]
    with tempfile.TemporaryDirectory() as dist:
        # A build during the run must not change the products, and other accounts must be able to load them.
        if not arguments.baseline:
            shutil.copytree(arguments.dist, dist, dirs_exist_ok=True)
        agreed = [check(SUITES[name], Path(dist), arguments) for name in arguments.suites or SUITES]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
