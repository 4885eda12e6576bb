"""The sweep, on Linux and under Wine."""

import os

import pytest
from deploy.systems import System, obeying, run
from support import paths
from support.choices import long_but

SYSTEM = System(os.environ.get("SECHEAP_TARGET", "linux"))
PLACES = [
    *(
        "global",
        "stack",
        "thread-local",
        "register",
        "vector-register",
        "sleeping-thread",
        "moving",
        "realloc",
    ),
    *("slot", "wide-slot", "span", "huge-block", "system-heap", "mapping", "fiber"),
    *(
        ("file", "guarded-block", "masked-thread", "child", "other-user")
        if SYSTEM.is_linux
        else ["sealed-global"]
    ),
]
QUICK_PLACES = (
    PLACES if SYSTEM.is_linux else ["register", "sleeping-thread", "moving", "slot", "system-heap", "fiber"]
)
# In 32 bits, any number may look like a pointer and keep a block.
HAS_FEW_ADDRESSES = SYSTEM.name == "win32"


@pytest.fixture
def subject(tmp_path):
    def run_subject(*words, settings=("--profile", "sweep")):
        program = paths.program("sweep_subject", SYSTEM.name)
        launcher = SYSTEM.protected(tmp_path / "log", *settings, "--set", "sample_rate=0", program=program)
        result = run(*launcher, *map(str, words))
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run_subject


def assert_kept_then_returned(said):
    assert said == ["kept", "returned"] or (HAS_FEW_ADDRESSES and said == ["kept", "kept"])


@pytest.mark.parametrize("place", long_but(QUICK_PLACES, PLACES))
def test_one_pointer_keeps_a_block(subject, place):
    assert_kept_then_returned(subject(place, 700, 0))
    assert subject(place, 700, 0, settings=("--profile", "balanced"))[0] == "returned"


@pytest.mark.parametrize("size", long_but([24, 200000], [24, 30000, 200000, 3000000]))
def test_a_pointer_just_past_a_block_of_any_size_keeps_it(subject, size):
    assert_kept_then_returned(subject("global", size, size))
    assert subject("global", size, size, settings=("--profile", "balanced"))[0] == "returned"


@pytest.mark.parametrize(
    "settings", [("--profile", "fast", "--set", "pointer_sweep=on"), ("--profile", "sweep", "--audit")]
)
def test_the_sweep_goes_with_other_settings(subject, settings):
    assert_kept_then_returned(subject("slot", 100, 56, settings=settings))


@pytest.mark.parametrize("scenario", ["wait", "bustle", "move" if SYSTEM.is_linux else "exit"])
def test_a_correct_program_notices_nothing(subject, scenario):
    assert subject(scenario) == ["done"]


def test_status_shows_the_sweeps(tmp_path):
    with obeying(SYSTEM.protected(tmp_path / "log", "--profile", "sweep")) as process:
        process.order("churn")
        status = SYSTEM.status_of(process.pid)
    assert (status["state"], status["profile"]) == ("protected", "sweep")
    assert status["sweeps"] > 2 and status["longest_pause_ms"] > 0 and status["pinned_bytes"] >= 4000


@pytest.mark.skipif(SYSTEM.name != "linux", reason="one parser serves all")
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["--set", "sweep_percent=0"], "'sweep_percent' takes 1..1000, not '0'"),
        (["--set", "sweep_percent=half"], "'sweep_percent' takes 1..1000, not 'half'"),
        (["--profile", "compat", "--set", "pointer_sweep=on"], "cannot go with compat"),
        (["--profile", "sweep", "--set", "heap=system"], "cannot go with compat or heap=system"),
        (["--profile", "strict", "--set", "pointer_sweep=on"], "cannot go with strict"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    result = run(paths.COMMAND, "run", *settings, "--", "true")
    assert result.returncode == 125 and words in result.stderr
