"""Runs real programs' own test suites with and without SecHeap, and compares the results.

Each test runs under SecHeap, and plainly too unless it passed. A report from any process is a difference.
A run goes on where the last one stopped, and tries the differences again. It needs `scripts/build`.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

from scripts.comparison.running import Protection, run_test
from scripts.comparison.suites import ROOT, SUITES, WINE, Suite, WindowsCPython
from scripts.comparison.verdicts import Result, Verdict, excuse, judge


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/suites", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"default: {' '.join(SUITES)}")
    add("--profile", default="balanced", choices=("compat", "fast", "balanced", "strict"))
    add("--only", default="", metavar="REGEX", help="the tests whose names match")
    add("--both", action="store_true", help="run every test plainly too")
    add("--again", action="store_true", help="also run the tests that have a result")
    add("--summary", action="store_true", help="run nothing, and show the results so far")
    add("--jobs", type=int, default=2 * len(os.sched_getaffinity(0)), help="default: twice the cores")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="for one run of one test; default: 900")
    add("--dist", type=Path, default=ROOT / "dist", help="the products, which are copied at the start")
    add("--results", type=Path, default=ROOT / "build/suite-results", help="where results and logs are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {' '.join(unknown)}")
    return arguments


def read_results(journal: Path) -> dict[str, Result]:
    entries = map(json.loads, journal.read_text().splitlines() if journal.exists() else [])
    return {e["test"]: Result(Verdict(e["verdict"]), e["cases"], e["detail"]) for e in entries}


def run_tests(suite: Suite, tests: list[str], journal: Path, arguments: argparse.Namespace) -> None:
    def compare(test: str) -> Result:
        name = test.replace("/", "-")
        return judge(
            lambda: run_test(suite, test, protection, journal.with_name(f"{name}.log"), arguments.timeout),
            lambda: run_test(suite, test, None, journal.with_name(f"{name}.plain.log"), arguments.timeout),
            arguments.both,
        )

    with tempfile.TemporaryDirectory() as dist, ThreadPoolExecutor(arguments.jobs) as pool:
        # A build during the run must not change the products, and other accounts must be able to load them.
        shutil.copytree(arguments.dist, dist, dirs_exist_ok=True)
        protection = Protection(Path(dist), ["--profile", arguments.profile, "--set", "system_log=off"])
        running = {pool.submit(compare, test): test for test in tests}
        try:
            for done, future in enumerate(as_completed(running), 1):
                test, result = running[future], future.result()
                with journal.open("a") as file:
                    print(json.dumps({"test": test} | asdict(result)), file=file)
                verdict = excuse(suite.name, test, result).verdict
                print(f"[{done}/{len(tests)}] {suite.name} {test}: {verdict}", flush=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def summarise(suite: Suite, tests: list[str], journal: Path) -> bool:
    """True if every test has run, and none differs without a known reason."""
    stored = read_results(journal)
    results = {test: excuse(suite.name, test, stored[test]) for test in tests if test in stored}
    counts = Counter(result.verdict for result in results.values())
    cases = sum(result.cases for result in results.values())
    print(f"== {suite.name}: {len(results)} of {len(tests)} tests, {cases:,} cases; logs in {journal.parent}")
    for verdict in filter(counts.get, Verdict):
        print(f"{counts[verdict]:6} {verdict}")
        for test, result in results.items():
            if result.verdict == verdict and result.detail:
                print(f"         {test}\n{textwrap.indent(result.detail, ' ' * 11)}")
    return bool(tests) and len(results) == len(tests) and not counts[Verdict.DIFFERENT]


def check(suite: Suite, arguments: argparse.Namespace) -> bool:
    journal = arguments.results.resolve() / f"{suite.name}-{arguments.profile}/results.jsonl"
    journal.parent.mkdir(parents=True, exist_ok=True)
    listing = journal.with_name("tests.txt")
    if not arguments.summary:
        if isinstance(suite, WindowsCPython):
            # Wine's server makes the sockets, so it too must run in these namespaces.
            os.environ["SECHEAP_WINEPREFIX"] = str(journal.with_name("wine"))
            subprocess.run([WINE, "--start"], check=True)
        listing.write_text("\n".join(suite.tests()))
    names = listing.read_text().split() if listing.exists() else []
    tests = [test for test in names if re.search(arguments.only, test)]
    if not arguments.summary:
        stored = {} if arguments.again else read_results(journal)
        settled = {t for t in stored if excuse(suite.name, t, stored[t]).verdict != Verdict.DIFFERENT}
        run_tests(suite, [test for test in tests if test not in settled], journal, arguments)
    return summarise(suite, tests, journal)


def main() -> int:
    arguments = parse_arguments()
    del os.environ["PYTHONPATH"]
    agreed = [check(SUITES[name], arguments) for name in arguments.suites or SUITES]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
