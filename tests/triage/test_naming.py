"""What an event says of a bug: its signature, count, host and modules, in each stage of a roll-out."""

import shutil
import socket
from pathlib import Path

import pytest
from deploy.systems import read_events, run, succeed
from support import paths

from triage.hosting import PLUGIN, PROGRAM, TARGET

on_linux = pytest.mark.skipif(TARGET != "linux", reason="needs Linux")


def released_signature(kind, frames):
    """As SecHeap 0.1.0 made it."""
    data = kind.encode()
    for frame in frames[:6]:
        data += frame["module"].replace("\\", "/").rpartition("/")[2].encode()
        data += int(frame["offset"], 16).to_bytes(8, "little")
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def test_signatures_made_from_frames_keep_their_released_values(host):
    for event in read_events(Path(__file__).with_name("released.jsonl").read_text())[:2]:
        assert event["signature"] == released_signature(event["kind"], event["frames"])
    [event] = host("plugin overflow 46").events
    assert event["signature"] == released_signature("overflow", event["frames"])
    [event] = host("plugin write-freed 46", "--set", "stack_depth=4").events
    assert event["signature"] == released_signature("use-after-free", event["allocated_at"])


@pytest.mark.parametrize(
    "settings", [[], ["--audit"], ["--profile", "compat"], ["--audit", "--profile", "compat"]]
)
def test_a_late_bug_has_one_signature_which_no_other_program_has(host, tmp_path, settings):
    [signature] = {
        host(f"own write-freed {size}", *settings).events[0]["signature"] for size in (24, 100, 900)
    }
    other = Path(shutil.copy(PROGRAM, tmp_path / f"other{PROGRAM.suffix}"))
    assert host("own write-freed 24", *settings, program=other).events[0]["signature"] != signature


@pytest.mark.parametrize("profile", ["compat", "balanced"])
@pytest.mark.parametrize("stage", [["--rehearse"], ["--audit", "--set", "stack_depth=8"]])
def test_stacks_tell_two_late_bugs_apart(host, stage, profile):
    events = host("own write-freed 46 own other-write-freed 46", *stage, "--profile", profile).events
    assert len({event["signature"] for event in events}) == 2


@pytest.mark.parametrize(("times", "ending"), [(500, "quit - 0"), (2500, "")])
def test_repeated_hits_are_one_event_with_their_count(host, times, ending):
    [event] = host(f"times - {times} plugin double-free 46 {ending}", "--audit").events
    assert event["count"] == times and event["last"] >= event["time"]
    assert host.summary()[0]["count"] == times


def test_hits_after_a_rotation_are_a_further_event(host, system, log):
    steps = ["times", "-", "5", "own", "double-free", "46", "remove", system.path(log), "0"]
    assert [event["count"] for event in host([*steps, *steps[:6]], "--audit").events] == [5]


@on_linux
def test_a_forked_child_counts_for_itself(host):
    events = host("times - 3 own double-free 46 fork - 0 times - 4 own double-free 46", "--audit").events
    assert [event["count"] for event in events] == [3, 4]
    assert events[0]["pid"] != events[1]["pid"]


def test_an_event_names_its_host_and_full_paths(host, system):
    outcome = host("plugin overflow 46", plugin=f"./{PLUGIN.name}", cwd=PLUGIN.parent)
    [event] = outcome.events
    assert event["host"] and socket.gethostname().lower().startswith(event["host"].lower())
    assert system.path(PLUGIN) in [frame["module"] for frame in event["frames"]]
    assert f" {system.path(PLUGIN)}+0x" in outcome.errors


def test_a_rehearsal_shows_a_read_after_free_which_an_audit_does_not(host):
    audit = host("own read-freed 46", "--audit")
    assert (audit.output, audit.events) == (["read 120", "done"], [])
    assert host("own read-freed 46").output == ["read 0", "done"]
    rehearsal = host("own read-freed 46", "--rehearse")
    assert (rehearsal.output, rehearsal.actions) == (audit.output, [("audited", "use-after-free")])


def test_a_rehearsal_stops_nothing_and_says_what_would_stop(host):
    """The long copy goes ahead. It reads, because a write could damage the host's own blocks."""
    steps = "plugin overflow 46 plugin over-read 5000 own double-free 46 churn 2000 64"
    outcome = host(steps, "--rehearse", "--tolerate", f"*@{PLUGIN.name}")
    assert outcome.code == 0 and "dirty" not in outcome.output
    verdicts = [(event["kind"], event["containable"], event["tolerated"]) for event in outcome.events]
    assert verdicts[:2] == [("overflow", True, True), ("over-read", False, False)]
    assert ("double-free", True, False) in verdicts


@on_linux
@pytest.mark.parametrize(
    ("settings", "named", "action"),
    [
        ("on_violation=abrot", "'abrot'", "blocked"),
        ("on_violation=audit:on_violation=abrot", "'abrot'", "audited"),
        ("on_violaton=log", "'on_violaton'", "blocked"),
        ("tolerate=*@*", "'*@*'", "blocked"),
    ],
)
def test_an_unreadable_setting_gets_a_warning_and_an_event_and_changes_nothing(log, settings, named, action):
    options = f"system_log=off:log_path={log}:{settings}"
    environment = {"LD_PRELOAD": str(paths.LIBRARY), "SECHEAP_OPTIONS": options}
    result = run(PROGRAM, PLUGIN, "own", "double-free", "46", env=environment)
    warning = result.stderr.splitlines()[0]
    assert warning.startswith("secheap: warning: ") and named in warning
    notice, violation = read_events(
        succeed(paths.COMMAND, "events", "--json", env={"SECHEAP_OPTIONS": options})
    )
    assert (notice["action"], named in notice["note"], violation["action"]) == ("fallback", True, action)
    assert (result.returncode == 0) == (action == "audited")
