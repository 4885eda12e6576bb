"""Where events go on Windows. Wine has no Application log, but traces each call to it."""

import re
import uuid

import pytest
from support import paths

from deploy.machine import DRIVE, WINDOWS, add_program, on_c
from deploy.systems import read_events, run, succeed


def events_in(file, program):
    return [event for event in read_events(file.read_text()) if event["image"] == on_c(program)]


def test_an_elevated_windowed_program_reaches_the_machine_log_and_the_application_log(tmp_path):
    program = add_program(f"events{uuid.uuid4().hex}.exe", windowed=True)
    tmp_path.chmod(0o777)
    words = [*WINDOWS.command, "run", "--set", f"log_path={WINDOWS.path(tmp_path / 'open.jsonl')}"]
    trace = run(*words, "--", on_c(program), "bug", env={"WINEDEBUG": "-all,+advapi,+eventlog"}).stderr
    assert list(tmp_path.iterdir()) == []

    [event] = events_in(DRIVE / "windows/logs/SecHeap/events.jsonl", program)
    assert event in read_events(succeed(*WINDOWS.command, "events", "--json"))
    assert re.search(r'RegisterEventSourceW.*L"SecHeap"', trace)
    assert re.search(rf"ReportEventW \(\w+,0x0001,0x0000,0x00000001,.*\n.*\b{event['pid']}\b", trace)
    assert list((DRIVE / "windows/logs/SecHeap/outbox").iterdir()) == []


@pytest.mark.parametrize("account", ["unelevated", "service"])
def test_whoever_is_no_elevated_administrator_logs_in_their_own_profile(account):
    command = [paths.WINE, WINDOWS.subject, account, WINDOWS.path(paths.WINDOWS_COMMAND)]
    program = add_program(f"ordinary{uuid.uuid4().hex}.exe")
    run(*command, "run", "--", on_c(program), "bug")
    [file] = DRIVE.glob("users/*/AppData/Local/SecHeap/events.jsonl")
    [event] = events_in(file, program)
    assert event in read_events(succeed(*command, "events", "--json"))
