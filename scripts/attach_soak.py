#!/usr/bin/env python3
"""Attaches, under Wine, to fresh processes whose threads allocate and cycle HeapLock. Half are 32-bit.

Needs `scripts/build win32 win64`.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[1]
WINE = ROOT / "scripts/wine"
PROFILES = ["balanced", "compat", "fast", "strict", "sweep"]
HANG_SECONDS = 90


class Probe:
    """A running tests/launch probe. It is killed if it outlives HANG_SECONDS."""

    def __init__(self, program: Path) -> None:
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [WINE, program, "serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self._watchdog = threading.Timer(HANG_SECONDS, self._process.kill)
        self._watchdog.start()
        self.pid = int(self.take("pid")[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._watchdog.cancel()
        self._process.kill()
        self._process.wait()
        self._errors.close()

    def take(self, *steps: str) -> list[str]:
        """Has it take the steps, and returns the lines that they printed."""
        assert self._process.stdin and self._process.stdout
        print(*steps, sep="\t", file=self._process.stdin, flush=True)
        lines = []
        while (line := self._process.stdout.readline()) not in ("done\n", ""):
            lines.append(line.strip())
        return lines

    def finish(self) -> tuple[int, str]:
        """Lets it exit, and returns its exit code and standard error."""
        self._process.communicate()
        self._errors.seek(0)
        return self._process.returncode, self._errors.read()


def attach_once(bits: int, profile: str) -> str | None:
    """Returns what went wrong, if anything did."""
    with Probe(ROOT / f"build/win{bits}/bin/launch_probe.exe") as target:
        target.take("start-churn")
        command = [WINE, ROOT / "dist/windows/secheap.exe"]
        settings = ["--profile", profile]
        attach = subprocess.run(
            [*command, "attach", str(target.pid), *settings],
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        time.sleep(0.1)
        # The double free comes last, to show that the hooks were in all along.
        try:
            shown = target.take("stop-churn", "show", "double-free")
        except BrokenPipeError:
            return "the target died"
        code, errors = target.finish()
    reports = [line for line in errors.splitlines() if line.startswith(("secheap:", "probe:"))]
    if attach.returncode == 0 and shown == [f"{bits} hooked"] and reports and "double-free" in reports[-1]:
        return None
    return f"attach: {attach.stdout + attach.stderr!r}; target: {shown}, {errors!r}, exit code {code}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="attaches to make (default: %(default)s)")
    count = parser.parse_args().count
    failures = 0
    for number in range(count):
        bits, profile = (64, 32)[number % 2], PROFILES[number // 2 % len(PROFILES)]
        fault = attach_once(bits, profile)
        failures += fault is not None
        print(f"{number + 1}/{count} {bits}-bit {profile}: {fault or 'ok'}", flush=True)
    print(f"{count} attaches, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
