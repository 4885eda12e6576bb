"""Real programs give their usual output under every profile, and SecHeap prints nothing."""

import functools
import subprocess
from pathlib import Path

import pytest
from support import paths
from support.choices import long_but

HERE = Path(__file__).parent / "real"
BUILT = paths.BUILD / "linux/tests/linux"

COMMANDS = {
    "python": ["env", "PYTHONMALLOC=malloc", "/usr/bin/python3", HERE / "work.py"],
    "perl": ["perl", HERE / "work.pl"],
    "node": ["node", HERE / "work.js"],
    "java": ["java", "-Xmx64m", "-XX:-UsePerfData", "-cp", BUILT, "Work"],
    "go": [BUILT / "go_work"],
    "git": ["sh", HERE / "git.sh", paths.SOURCE / "core/heap"],
    "g++": ["g++", "-O1", "-S", "-o", "-", paths.SOURCE / "examples/buggy.cpp"],
    "sqlite": ["sqlite3", ":memory:", f".read '{HERE}/work.sql'"],
}
# Built here, so that building SecHeap needs neither Java nor Go.
BUILDS = {
    "java": ["javac", "-d", BUILT, HERE / "Work.java"],
    "go": ["env", "CGO_ENABLED=1", "go", "build", "-o", BUILT / "go_work", HERE / "work.go"],
}


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300)
    return result.returncode, result.stdout, result.stderr


@functools.cache
def usual(program):
    if program in BUILDS:
        subprocess.run(BUILDS[program], check=True)
    code, output, errors = run(*COMMANDS[program])
    assert code == 0 and output, errors
    return code, output, errors


@pytest.mark.parametrize("profile", long_but(["compat", "balanced"], paths.PROFILES))
@pytest.mark.parametrize("program", long_but(COMMANDS.keys() - {"go"}, COMMANDS))
def test_output_is_as_usual(program, profile):
    expected = usual(program)
    assert run(paths.COMMAND, "run", "--profile", profile, "--", *COMMANDS[program]) == expected


def test_the_programs_above_really_are_protected():
    check = "import ctypes; print(ctypes.CDLL(None).secheap_is_active())"
    assert run(paths.COMMAND, "run", "--", "env", "/usr/bin/python3", "-c", check) == (0, "1\n", "")
