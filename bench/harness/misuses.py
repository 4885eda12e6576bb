"""Counts the misuses that an allocator stops, with the table that `secheap selftest` uses."""

import dataclasses
import resource
import subprocess

from . import measure, paths
from .allocators import Allocator

PROGRAM = paths.PROGRAMS / "misuse"
HANG_SECONDS = 10
# Deliberate violations do not belong in anyone's logs.
UNLOGGED = ("system_log=off", "publish_status=off", "log_path=/dev/null")


def cases() -> list[list[str]]:
    """Each is a name and a size."""
    return [line.split() for line in subprocess.check_output([PROGRAM, "--list"], text=True).splitlines()]


def ends_early(allocator: Allocator, *arguments: str) -> bool:
    """Any crash counts, with a report or without. A hang does not."""
    unlogged = dataclasses.replace(allocator, options=allocator.options + UNLOGGED)
    environment = measure.clean_environment() | unlogged.environment()
    try:
        result = subprocess.run(
            [PROGRAM, *arguments], env=environment, capture_output=True, timeout=HANG_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False
    return result.returncode != 0


def count_stopped(allocator: Allocator) -> int | None:
    """None for an allocator that also stops the same calls made correctly."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    listed = cases()
    if ends_early(allocator, "--twins", *{size for _, size in listed}):
        return None
    return sum(ends_early(allocator, *case) for case in listed)
