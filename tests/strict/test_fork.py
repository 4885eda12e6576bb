"""fork keeps its meaning, though small blocks live in shared memory."""

import pytest
from strict.running import each_method, run
from support import paths

FORKS = paths.program("strict_forks")


@each_method
def test_neither_side_sees_the_writes_of_the_other(method):
    assert run(FORKS, "apart", options=method).is_quiet()


@each_method
@pytest.mark.parametrize("freed_by_child", [0, 1])
def test_a_freed_block_faults_in_the_child(method, freed_by_child):
    for size in (16, 1000, 3000, 100_000, 3_000_000):
        outcome = run(FORKS, "read", size, freed_by_child, options=method)
        assert (outcome.code, outcome.kinds()) == (0, ["use-after-free"]), size


def test_the_child_gets_one_moment_of_all_memory():
    assert run(FORKS, "writers", 40).is_quiet()


@pytest.mark.parametrize("scenario", ["stream", "waits", "spawn", "no-files"])
def test_the_parent_is_not_disturbed(scenario):
    assert run(FORKS, scenario).is_quiet()
