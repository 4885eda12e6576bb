"""Any access to a freed block faults, and other misuses keep their names."""

import pytest
from strict.running import each_method, run
from support import paths

BLOCKS = paths.program("strict_blocks")
# Both sides of each change in how a block is kept.
SIZES = [1, 126, 127, 494, 495, 2030, 2031, 4078, 4079, 4096, 70_000, 1_036_288, 1_036_289, 20_000_000]


@each_method
@pytest.mark.parametrize("use", ["read", "write", "read-moved"])
def test_a_freed_block_faults_at_every_size(method, use):
    for size in SIZES:
        outcome = run(BLOCKS, use, size, 10, options=method)
        assert outcome.is_stopped("use-after-free", "access"), size
        assert f"block size {size}," in outcome.err


def test_it_is_the_aliases_that_stop_a_read():
    assert run(BLOCKS, "read", 64, options="aliases=off:sample_rate=0").is_quiet()


@pytest.mark.parametrize(("size", "later"), [(64, 200_000), (100_000, 6_000), (3_000_000, 5_000)])
def test_it_still_faults_once_its_record_is_gone(size, later):
    assert run(BLOCKS, "read", size, later).is_stopped("use-after-free", "access")


@pytest.mark.parametrize(("use", "kind"), [("free-twice", "double-free"), ("copy", "use-after-free")])
def test_late_misuses_keep_their_names(use, kind):
    outcome = run(BLOCKS, use, 500_000, 2_000)
    assert outcome.is_stopped(kind)
    assert "block size" not in outcome.err


@each_method
@pytest.mark.parametrize(
    ("use", "kind"), [("run-up", "overflow"), ("run-down", "underflow"), ("read-on", "over-read")]
)
def test_a_long_run_meets_a_closed_page(method, use, kind):
    for size in (24, 1000, 3000, 9000):
        for holes in (0, 1):
            assert run(BLOCKS, use, size, holes, options=method).is_stopped(kind, "access"), (size, holes)


@pytest.mark.parametrize("length", [1, 300])
def test_the_free_of_another_block_finds_an_overflow(length):
    assert run(BLOCKS, "neighbours", 40, length, options="sample_rate=0").is_stopped("overflow")


def test_it_is_the_neighbour_checks_that_find_it():
    assert run(BLOCKS, "neighbours", 40, 1, options="neighbour_checks=off").is_quiet()


@pytest.mark.parametrize(
    "options",
    ["", "guard_method=mprotect", "on_violation=log", "wipe_on_free=off:entropy_bits=0:stack_depth=2"],
)
def test_no_page_serves_two_blocks(options):
    assert run(BLOCKS, "churn", 12_000, 15_000, options=options).is_quiet()


@each_method
@pytest.mark.parametrize("size", [100, 2000, 4096])
def test_the_distance_to_the_next_block_is_hard_to_guess(method, size):
    assert run(BLOCKS, "guess", size, 24_000, options=method).is_quiet()


def test_a_report_has_both_stacks():
    outcome = run(BLOCKS, "read", 64, 100, options="stack_depth=4")
    assert "allocated at" in outcome.err and "freed at" in outcome.err


@each_method
@pytest.mark.parametrize("size", [64, 3000, 300_000, 3_000_000])
def test_audit_mode_goes_on_with_the_old_contents(method, size):
    outcome = run(BLOCKS, "go-on", size, 2000, options=f"on_violation=log:{method}")
    assert (outcome.code, outcome.out, set(outcome.kinds())) == (0, "done\n", {"use-after-free"})
