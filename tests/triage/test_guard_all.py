"""Under guard_all, an access past a block's aligned end or after its free stops at that instruction."""

import pytest

from triage.hosting import HAS_ALIASES, TARGET

GUARD_ALL = "--set", "guard_all=on"
SIZES = [1, 16, 46, 4080, 4096, 200000, 3000000] if TARGET == "linux" else [48, 3000000]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("bug", "kind"),
    [("read-past", "over-read"), ("write-past", "overflow"), ("read-moved", "use-after-free")],
)
def test_the_access_itself_is_stopped(host, bug, kind, size):
    outcome = host(f"own {bug} {size}", *GUARD_ALL)
    [event] = outcome.events
    assert (event["kind"], event["noticed"], event["size"], outcome.output) == (kind, "access", size, [])
    assert event["allocated_at"] and bool(event["freed_at"]) == (kind == "use-after-free")


def test_without_it_the_read_goes_unseen(host):
    assert host("own read-past 48").events == []


@pytest.mark.parametrize(("bug", "size"), [("overflow", 46), ("underflow", 46), ("underflow", 48)])
def test_canaries_cover_what_the_guard_page_cannot(host, bug, size):
    [event] = host(f"own {bug} {size}", *GUARD_ALL).events
    assert (event["kind"], event["noticed"]) == (bug, "free")


def test_a_correct_program_runs_and_forks(host):
    outcome = host("hoard - 300 churn 1200 48 fork - 0 churn 100 5000", *GUARD_ALL)
    assert outcome.ran_on


@pytest.mark.skipif(not HAS_ALIASES, reason="32 bits use an address again")
def test_a_late_use_is_stopped(host):
    [event] = host("own read-late 10000", *GUARD_ALL).events
    assert (event["kind"], event["size"]) == ("use-after-free", 46) and event["freed_at"]


def test_it_says_once_that_it_has_run_out_and_goes_on(host):
    settings = *GUARD_ALL, "--set", "guard_method=mprotect"
    outcome = host("hoard - 40000 times - 10000 own read-past 40", *settings)
    assert [action for action, _ in outcome.actions] == ["fallback", "blocked"]
    assert outcome.errors.count("only samples of the blocks are guarded") == 1
