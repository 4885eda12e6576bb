"""How libsecheap.so meets a process: beside other libraries, under limits, on old processors."""

import os
import signal
import subprocess

import pytest
from support import paths

SCENARIOS = paths.program("linux_scenarios")
PLUGIN = paths.program("liblinux_plugin.so")
EARLY_LIBRARY = paths.program("liblinux_early_library.so")
DONE = (0, "done\n", "")

each_profile = pytest.mark.parametrize("options", [f"profile={name}" for name in paths.PROFILES])


def run(*command, options="", preload=(paths.LIBRARY,)):
    environment = os.environ | {"LD_PRELOAD": ":".join(map(str, preload)), "SECHEAP_OPTIONS": options}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout, result.stderr


@each_profile
@pytest.mark.parametrize("preload", [(paths.LIBRARY, EARLY_LIBRARY), (EARLY_LIBRARY, paths.LIBRARY)])
def test_another_preloaded_library_may_allocate(options, preload):
    """nixpkgs 223548, mimalloc 1221"""
    assert run(SCENARIOS, "ordinary", options=options, preload=preload) == (0, "library started\ndone\n", "")


@each_profile
def test_a_deep_bound_plugin_shares_blocks_with_its_host(options):
    """gperftools 1148"""
    assert run(SCENARIOS, "deep-bound", PLUGIN, options=options) == DONE


@each_profile
def test_a_program_with_its_own_malloc_keeps_one_allocator(options):
    """hardened_malloc 123"""
    assert run(paths.program("linux_own_malloc"), options=options)[:2] == (0, "1 1\n")


def test_closing_the_library_is_harmless():
    """mimalloc 208"""
    assert run(SCENARIOS, "unloaded", paths.LIBRARY, preload=()) == DONE


@pytest.mark.parametrize("profile", ["compat", "fast", "balanced"])
@pytest.mark.parametrize("scenario", ["ordinary", "gigabyte"])
def test_two_gib_of_address_space_are_enough(profile, scenario):
    """hardened_malloc 235"""
    assert run("prlimit", f"--as={2 << 30}", SCENARIOS, scenario, options=f"profile={profile}") == DONE


def test_strict_starts_in_two_gib_of_address_space():
    """It may say that it fell back."""
    assert run("prlimit", f"--as={2 << 30}", SCENARIOS, "ordinary", options="profile=strict")[:2] == DONE[:2]


@pytest.mark.parametrize("profile", ["compat", "balanced"])
def test_baseline_x86_64_is_enough(profile):
    """hardened_malloc 250. The emulated processor has SSE2 and nothing newer."""
    emulator = ["qemu-x86_64", "-cpu", "qemu64,-pni,-cx16,-lahf-lm", "-E", f"LD_PRELOAD={paths.LIBRARY}"]
    assert run(*emulator, SCENARIOS, "ordinary", options=f"profile={profile}", preload=()) == DONE


@pytest.mark.parametrize(
    ("scenario", "option"), [("wrong-size", "check_sized_delete"), ("wrong-family", "check_family")]
)
def test_a_harmless_mismatch_is_reported_only_on_request(scenario, option):
    """Telegram Desktop 16112"""
    assert run(SCENARIOS, scenario) == DONE
    code, _, report = run(SCENARIOS, scenario, options=f"{option}=on")
    assert code == -signal.SIGABRT
    assert report.startswith("secheap: ")
