"""Builds and runs the program that mixes an allocator's own functions with the standard ones."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from deploy.systems import succeed

from private.using import SYSTEM

PROGRAMS = Path(__file__).parent / "programs"
FUNCTIONS = {
    "jemalloc": ("mallocx", "dallocx", "sallocx"),
    "tcmalloc": ("tc_malloc", "tc_free", "tc_malloc_size"),
    "mimalloc": ("mi_malloc", "mi_free", "mi_usable_size"),
    "odd": ("odd_allocate", "odd_release", "odd_measure"),
}


@dataclass
class Builder:
    folder: Path

    def __post_init__(self):
        self.mixer = self.link("mixer.o", "-c", PROGRAMS / "mixer.cpp")
        self.host = self.link("host.o", "-c", PROGRAMS / "mixer_host.c")

    def link(self, name, *words):
        target = self.folder / name
        if not target.exists():
            succeed("gcc", "-fPIC", "-fno-builtin", "-o", target, "-Wl,--no-as-needed", *words)
        return target

    def program(self, name, *libraries):
        return self.link(name, "-rdynamic", self.host, self.mixer, *libraries, "-lstdc++", "-lm")

    def plugin(self, name, *libraries):
        return self.link(name, "-shared", self.mixer, *libraries, "-lstdc++")


def status_of(words, env=None):
    """The status and the errors of a program that prints its pid, waits for a line, and exits with 0."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=os.environ | (env or {}), text=True, **pipes) as process:
        line = process.stdout.readline()
        status = SYSTEM.status_of(int(line)) if line else None
        _, errors = process.communicate("\n")
    assert process.returncode == 0, errors
    return status, errors
