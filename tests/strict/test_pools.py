"""A program's own pool gets the heap's protection through the C interface."""

import pytest
from strict.running import run
from support import paths

POOLS = paths.program("strict_pools")


@pytest.mark.parametrize("profile", paths.PROFILES)
def test_slots_come_back_with_their_contents(profile):
    assert run(POOLS, "round-trips", 3000, options=f"profile={profile}").is_quiet()


@pytest.mark.parametrize(
    ("scenario", "kind"),
    [
        ("read", "use-after-free"),
        ("reset", "use-after-free"),
        ("twice", "double-free"),
        ("overflow", "overflow"),
        ("interior", "invalid-free"),
        ("elsewhere", "wrong-heap"),
    ],
)
def test_a_misuse_is_stopped(scenario, kind):
    assert run(POOLS, scenario).is_stopped(kind)


def test_the_example():
    example = paths.BUILD / "linux/examples/pool"
    assert run(example).is_quiet("second\n")
    assert run(example, "stale").is_stopped("use-after-free", "access")
