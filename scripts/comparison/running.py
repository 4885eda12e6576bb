"""Runs one test of a suite, and sums up how it ended."""

import json
import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scripts.comparison.suites import Suite

REPORT = re.compile(r"secheap: (.+)")


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None  # None after a time-out.
    cases: int
    failures: list[str]
    reports: list[str]

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.failures and not self.reports

    def __str__(self) -> str:
        end = "timed out" if self.exit_code is None else f"exit code {self.exit_code}"
        return f"{end}, {len(self.failures)} of {self.cases} cases failed"


@dataclass(frozen=True)
class Protection:
    dist: Path
    settings: list[str]


def end_processes(group: int, mark: str) -> None:
    """A test's daemons, and Wine's processes, leave its process group. They keep its environment."""
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"SUITE_RUN={mark}".encode() in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)


def execute(
    command: list[str], environment: dict[str, str], folder: str, log: Path, timeout: float
) -> int | None:
    # Python under Wine needs a pipe for its output.
    with log.open("wb") as file, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as sink:
        assert sink.stdin
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sink.stdin,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=os.environ | environment | {"SUITE_RUN": folder, "HOME": folder},
            process_group=0,
        )
        sink.stdin.close()
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            end_processes(process.pid, folder)
            process.wait()
            with suppress(subprocess.TimeoutExpired):
                sink.wait(30)
            sink.kill()


def run_test(suite: Suite, test: str, protection: Protection | None, log: Path, timeout: float) -> Outcome:
    """The output goes to `log`, and the events of all the test's processes beside it."""
    events = log.with_suffix(".events")
    events.unlink(missing_ok=True)
    launcher = suite.launcher(protection.dist, protection.settings, events) if protection else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        exit_code = execute(suite.command(test, launcher), suite.environment(), folder, log, timeout)
    output = log.read_text(errors="replace")
    reports = REPORT.findall(output)
    for event in map(json.loads, events.read_text().splitlines() if events.exists() else []):
        # A child that gets an environment of its own runs unprotected, which changes no result.
        if event["kind"] != "refused":
            reports.append(" ".join(str(event.get(field, "")) for field in ("kind", "reason", "image")))
    return Outcome(
        exit_code,
        cases=sum(map(int, suite.count.findall(output))),
        failures=sorted(set(suite.failure.findall(output))),
        reports=sorted(set(reports)),
    )
