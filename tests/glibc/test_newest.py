"""The tests that lean most on glibc, on the newest that Debian has.

The long test `glibc/everything` runs all the others there.
"""

import os
import subprocess
import sys

import pytest
from support import paths

NO_NAMESPACE = 77


def on_newest(*command):
    result = subprocess.run(
        [paths.SOURCE / "scripts/with-glibc", *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode == NO_NAMESPACE:
        pytest.skip(result.stdout)
    assert result.returncode == 0, result.stdout
    assert "Running 0 tests" not in result.stdout
    return result.stdout


def version(text):
    return [int(part) for part in text.removeprefix("glibc ").split(".")]


def test_children_get_a_newer_glibc_than_the_machines():
    newest = on_newest("sh", "-c", "getconf GNU_LIBC_VERSION | cat")
    assert version(newest) > version(os.confstr("CS_GNU_LIBC_VERSION"))


@pytest.mark.parametrize("suite", ["Malloc", "NewDelete", "Fork"])
@pytest.mark.parametrize("profile", ["compat", "fast"])
def test_correct_programs_pass(profile, suite):
    preload = ["env", f"LD_PRELOAD={paths.LIBRARY}", f"SECHEAP_OPTIONS=profile={profile}"]
    assert "secheap: " not in on_newest(*preload, paths.program("preloaded_test"), f"--gtest_filter={suite}*")


@pytest.mark.parametrize("cases", ["Misuses.AreStoppedByBalanced", "Misuses.HaveTwins*", "Compat.*"])
def test_misuses_are_told_from_their_twins(cases):
    on_newest(paths.program("misuse_test"), f"--gtest_filter={cases}")


def test_sandboxes_locks_and_handlers_are_survived():
    on_newest(
        sys.executable,
        "-m",
        "pytest",
        paths.SOURCE / "tests/linux/test_hazards.py",
        "-k",
        "compat or balanced",
    )


def test_fork_keeps_its_meaning_under_strict():
    on_newest(sys.executable, "-m", "pytest", paths.SOURCE / "tests/strict/test_fork.py")
