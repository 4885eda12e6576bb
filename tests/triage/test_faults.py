"""A pointer from a freed block ends in a report, and any other unhandled fault in a crash event."""

import getpass

import pytest
from deploy.systems import run, succeed
from support import paths

from triage.hosting import TARGET

PROGRAM = paths.program("triage_faults", TARGET)
IS_LINUX = TARGET == "linux"
STOPPED = [("blocked", "use-after-free")]
CRASHED = [("crashed", "crash")]
# Each step, with the size of its freed block where that is the same on all targets.
WIDGET_BUGS = dict.fromkeys(["virtual", "callback", "member", "delete", "thread"], 200)
LIBRARY_BUGS = dict.fromkeys(["function", "string", "shared", "list", "map", "vector"])
PLAIN_BUGS = {"before": 52, "free": 52, "realloc": 52, "copy": 52, "span": 100000}
BUGS = WIDGET_BUGS | LIBRARY_BUGS | PLAIN_BUGS


def on_linux_also(always, more):
    """A process is dear under Wine."""
    return [*always, *(more if IS_LINUX else [])]


def is_own(frame):
    return "triage_faults" in (frame["module"] or "")


@pytest.mark.parametrize(
    ("profile", "step"),
    on_linux_also(
        [("balanced", step) for step in BUGS]
        + [("compat", "virtual"), ("compat", "free"), ("sweep", "span")],
        [
            (profile, step)
            for profile in ("compat", "sweep")
            for step in LIBRARY_BUGS | {"thread": 0, "copy": 0}
        ],
    ),
)
def test_a_pointer_from_a_freed_block_is_reported(host, profile, step):
    outcome = host(step, "--profile", profile, program=PROGRAM)
    assert outcome.actions == STOPPED, outcome.errors
    [event] = outcome.events
    assert (event["size"] and not event["containable"]) or step in ("free", "realloc")
    # glibc knows only the size that it has rounded up.
    if BUGS[step] and not (IS_LINUX and profile == "compat"):
        assert event["size"] == BUGS[step]
    assert any(map(is_own, event["frames"]))


@pytest.mark.parametrize("step", ["virtual", "callback"])
def test_the_report_has_the_use_and_the_recorded_stacks(host, step):
    [event] = host(step, "--set", "stack_depth=8", program=PROGRAM).events
    assert is_own(event["frames"][0]) and "triage_faults" in event["module"]
    assert event["allocated_at"] and event["freed_at"]
    # In 32 bits the frames of the fault's delivery come between.
    assert TARGET == "win32" or is_own(event["frames"][1])


def test_without_poison_the_bug_is_a_bare_crash(host):
    assert host("virtual", "--set", "poison=off", program=PROGRAM).actions == CRASHED


@pytest.mark.parametrize("handler", ["handle", "exit-on-fault"])
def test_the_report_comes_before_the_programs_handler(host, handler):
    assert host([handler, "virtual"], program=PROGRAM).actions == STOPPED


def test_a_rehearsal_does_not_claim_to_carry_on_from_poison(host):
    outcome = host("virtual", "--profile", "compat", "--rehearse", program=PROGRAM)
    assert outcome.actions == STOPPED and not outcome.events[0]["containable"]
    assert "is stopped" in outcome.errors


@pytest.mark.parametrize("profile", on_linux_also(["balanced", "compat"], ["sweep"]))
def test_freed_strings_are_empty_and_new_blocks_zero(host, profile):
    outcome = host("bytes churn", "--profile", profile, program=PROGRAM)
    assert outcome.ran_on and not outcome.events, outcome.errors


@pytest.mark.parametrize("profile", on_linux_also(["balanced"], ["compat"]))
def test_a_zero_written_over_poison_is_found(host, profile):
    assert host("zero", "--profile", profile, program=PROGRAM).actions == STOPPED


@pytest.mark.parametrize(
    ("profile", "steps"),
    on_linux_also(
        [("balanced", "call-null"), ("compat", "null"), ("fast", "divide"), ("balanced", "handle null")],
        [
            ("strict", "null"),
            ("sweep", "below-null"),
            ("balanced", "kernel"),
            ("compat", "trap"),
            ("balanced", "bus"),
        ],
    ),
)
def test_any_other_unhandled_fault_is_a_crash(host, profile, steps):
    outcome = host(steps, "--profile", profile, program=PROGRAM)
    assert outcome.actions == CRASHED and "secheap" not in outcome.errors
    assert is_own(outcome.events[0]["frames"][0])
    if IS_LINUX:
        plain = run(PROGRAM, "", *steps.split()).returncode
        assert outcome.code in (plain, 128 - plain)
    else:
        assert outcome.code == int(outcome.events[0]["note"].split()[1], 16) % 256


@pytest.mark.parametrize("steps", on_linux_also(["handle closed", "exit-on-fault null"], ["send"]))
def test_a_handled_fault_or_a_sent_signal_is_not_logged(host, steps):
    outcome = host(steps, program=PROGRAM)
    assert not outcome.events
    assert outcome.code in {"handle closed": [0], "exit-on-fault null": [7], "send": [-8, 136]}[steps]


def test_a_crash_names_its_process_and_is_summed_up(host):
    [event] = host("null", program=PROGRAM).events
    assert event["user"].split("\\")[-1] == getpass.getuser()
    assert event["thread"] == event["pid"] if IS_LINUX else event["thread"] > 0
    assert event["file_version"] == (None if IS_LINUX else event["version"] + ".0")
    [row] = host.summary()
    assert (row["kind"], row["tolerate"]) == ("crash", None)
    assert event["note"] in succeed(
        paths.COMMAND, "events", "--kind", "crash", "--action", "crashed", host.log
    )
