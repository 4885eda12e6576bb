"""Decides whether SecHeap made a difference to a test."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from scripts.comparison.running import Outcome

TRIES = 3


class Verdict(StrEnum):
    PASSED = "passed"
    SKIPPED = "ran no case"
    FAILS_ALIKE = "failed alike without SecHeap"
    HANGS_ALIKE = "timed out without SecHeap too"
    FLAKY = "differed, but not on a retry"
    KNOWN = "differed for a known reason"
    DIFFERENT = "DIFFERED"


@dataclass
class Result:
    verdict: Verdict
    cases: int
    detail: str = ""

    def __post_init__(self) -> None:
        self.verdict = Verdict(self.verdict)  # A journal holds it as a string.


def differences(protected: Outcome, plain: Outcome) -> list[str]:
    """What went worse under SecHeap."""
    found = [f"report: {report}" for report in protected.reports]
    found += [f"fails: {case}" for case in protected.failures if case not in plain.failures]
    if protected.exit_code not in (0, plain.exit_code) or protected.cases < plain.cases:
        found.append(f"ends: {protected}; plainly {plain}")
    return found


def agreement(outcome: Outcome) -> Verdict:
    if outcome.passed:
        return Verdict.PASSED if outcome.cases else Verdict.SKIPPED
    return Verdict.HANGS_ALIKE if outcome.exit_code is None else Verdict.FAILS_ALIKE


def judge(
    protected: Callable[[], Outcome], plain: Callable[[], Outcome], kept: Outcome | None, both: bool
) -> Result:
    """A report is never put down to chance. Any other difference must show on every try.

    `kept` is an earlier plain outcome. It serves for the first try only.
    """
    first: list[str] = []
    for _ in range(TRIES):
        outcome = protected()
        if not kept and (both or first or not outcome.passed or not outcome.cases):
            kept = plain()
        found = differences(outcome, kept) if kept else []
        if not found:
            return Result(Verdict.FLAKY if first else agreement(outcome), outcome.cases, "\n".join(first))
        first, kept = first or found, None
        if outcome.reports:
            break
    return Result(Verdict.DIFFERENT, outcome.cases, "\n".join(found))


def excuse(suite: str, test: str, result: Result) -> Result:
    """Marks a result as known if known.toml accounts for every line of its difference."""
    known = tomllib.loads(Path(__file__).with_name("known.toml").read_text()).get(suite, {}).get(test)
    if result.verdict != Verdict.DIFFERENT or not known:
        return result
    if all(re.search(known["lines"], line) for line in result.detail.splitlines()):
        return Result(Verdict.KNOWN, result.cases, known["reason"].strip())
    return result
