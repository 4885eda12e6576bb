"""How scripts/suites judges a test, and what it keeps from one run to the next."""

import re
import sys

import pytest
from support import paths

from scripts.comparison.journal import Journal, fingerprint
from scripts.comparison.running import Outcome, Protection, run_test
from scripts.comparison.suites import Suite
from scripts.comparison.verdicts import TRIES, Result, Verdict, judge

GOOD = Outcome(0, 10, [], [])
BAD = Outcome(1, 10, ["a"], [])
HUNG = Outcome(None, 0, [], [])


@pytest.mark.parametrize(
    ("protected", "plain", "kept", "verdict"),
    [
        ([GOOD], [], None, Verdict.PASSED),
        ([BAD], [BAD], None, Verdict.FAILS_ALIKE),
        ([BAD], [], BAD, Verdict.FAILS_ALIKE),
        ([HUNG], [HUNG], None, Verdict.HANGS_ALIKE),
        ([BAD, GOOD], [GOOD], GOOD, Verdict.FLAKY),
        ([BAD] * TRIES, [GOOD] * TRIES, None, Verdict.DIFFERENT),
        ([HUNG] * TRIES, [BAD] * TRIES, None, Verdict.DIFFERENT),
        ([Outcome(1, 10, ["a", "b"], [])] * TRIES, [BAD] * TRIES, None, Verdict.DIFFERENT),
        ([Outcome(0, 9, [], [])] * TRIES, [GOOD] * (TRIES - 1), GOOD, Verdict.DIFFERENT),
        ([Outcome(0, 10, [], ["double-free"])], [], GOOD, Verdict.DIFFERENT),
    ],
)
def test_a_verdict_takes_just_these_runs(protected, plain, kept, verdict):
    protected, plain = iter(protected), iter(plain)
    assert judge(protected.__next__, plain.__next__, kept, both=False).verdict == verdict
    assert [*protected, *plain] == []


def test_a_journal_survives_half_a_line_and_forgets_other_products(tmp_path):
    passed = Result(Verdict.PASSED, 1)
    Journal(tmp_path, "old", Result).add("a", passed)
    with (tmp_path / "journal.jsonl").open("a") as file:
        file.write('\n{"test": "b", "sub')
    Journal(tmp_path, "old", Result).add("c", passed)
    assert Journal(tmp_path, "old", Result).entries == {"a": passed, "c": passed}
    assert Journal(tmp_path, "new", Result).entries == {}


def test_a_fingerprint_follows_the_files(tmp_path):
    (tmp_path / "library").write_text("a")
    before = fingerprint(tmp_path)
    (tmp_path / "library").write_text("b")
    assert fingerprint(tmp_path) != before


class Script(Suite):
    name = "script"
    failure = re.compile(r"^not ok (\d+)", re.MULTILINE)
    count = re.compile(r"^ran (\d+)", re.MULTILINE)

    def tests(self):
        return []

    def command(self, test, launcher):
        return [*launcher, sys.executable, "-uc", test]


def test_a_report_from_a_child_that_the_test_ignores_is_seen(tmp_path):
    child = [str(paths.program("deploy_subject")), "bug"]
    script = f"import subprocess; subprocess.run({child}, capture_output=True); print('ran 3')"
    outcome = run_test(
        Script(), script, Protection(paths.DIST, ["--set", "system_log=off"]), tmp_path / "log", 300
    )
    assert (outcome.exit_code, outcome.cases, outcome.passed) == (0, 3, False)
    assert "double-free" in outcome.reports[0]


def test_a_child_with_an_empty_environment_is_no_difference(tmp_path):
    script = "import subprocess; subprocess.run('/bin/true', env={}); print('ran 1')"
    protection = Protection(paths.DIST, ["--set", "system_log=off"])
    assert run_test(Script(), script, protection, tmp_path / "log", 300).passed


def test_a_hang_ends_in_a_time_out(tmp_path):
    assert run_test(Script(), "import signal; signal.pause()", None, tmp_path / "log", 0.1) == HUNG
