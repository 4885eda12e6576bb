"""One run of one workload under one allocator."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from .allocators import Allocator
from .paths import PROGRAMS
from .workloads import Run, Workload

TIMEOUT_SECONDS = 120
DEBUGGER_TIMEOUT_SECONDS = 1200
SAMPLING_SECONDS = 0.005


class RunFailed(Exception):
    def __init__(self, reason: str, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def clean_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if name not in ("LD_PRELOAD", "SECHEAP_OPTIONS")
    }


def run(workload: Workload, allocator: Allocator, on_start: Callable[[int], None] = lambda _: None) -> Run:
    command, environment = workload.under(allocator)
    timeout = DEBUGGER_TIMEOUT_SECONDS if allocator.launcher else TIMEOUT_SECONDS
    with (
        tempfile.NamedTemporaryFile("r") as report,
        subprocess.Popen(
            [PROGRAMS / "bench_measure", report.name, *map("=".join, environment.items()), "--", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=clean_environment(),
            start_new_session=True,
        ) as process,
    ):
        try:
            on_start(process.pid)
            stdout, stderr = process.communicate(workload.stdin.encode(), timeout=timeout)
        except subprocess.TimeoutExpired:
            raise RunFailed(f"still running after {timeout} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode != 0:
            raise RunFailed(f"exit code {process.returncode}: {first_line(stderr)}", process.returncode)
        return workload.interpret(Run(json.load(report), stdout, stderr))


def first_line(text: bytes) -> str:
    return text.decode(errors="replace").partition("\n")[0]


def largest_footprint(pid: int) -> int:
    """Of a process and its descendants: resident bytes with each page counted once, and page tables."""
    with contextlib.suppress(OSError):  # A process may end at any moment.
        text = Path(f"/proc/{pid}/smaps_rollup").read_text() + Path(f"/proc/{pid}/status").read_text()
        own = 1024 * sum(map(int, re.findall(r"^(?:Pss_Anon|Pss_Shmem|RssFile|VmPTE):\s*(\d+)", text, re.M)))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return max([own, *(largest_footprint(int(child)) for child in children)])
    return 0


def sampled_peak(workload: Workload, allocator: Allocator) -> int:
    """The kernel's own peak counts a page once for each alias. Sampling is slow, so this run is not timed."""
    peak = 0
    ended = threading.Event()

    def watch(pid: int) -> None:
        nonlocal peak
        while not ended.wait(SAMPLING_SECONDS):
            peak = max(peak, largest_footprint(pid))

    try:
        run(workload, allocator, lambda pid: threading.Thread(target=watch, args=[pid]).start())
    finally:
        ended.set()
    return peak
