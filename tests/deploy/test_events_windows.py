"""Where events go on Windows. Wine has no Application log, but traces each call to it."""

import json
import os
import re
import shutil
import subprocess
import uuid

import pytest
from support import paths

from deploy.machine import DRIVE, ELEVATED, WINDOWS, add_program, on_c
from deploy.systems import Subject, read_events, run, succeed

COMMAND = [*ELEVATED, WINDOWS.path(paths.WINDOWS_COMMAND)]


def events_in(file, program):
    return [event for event in read_events(file.read_text()) if event["image"] == on_c(program)]


def test_an_elevated_windowed_program_reaches_the_machine_log_and_the_application_log(tmp_path):
    program = add_program(f"events{uuid.uuid4().hex}.exe", windowed=True)
    tmp_path.chmod(0o777)
    words = [*COMMAND, "run", "--set", f"log_path={WINDOWS.path(tmp_path / 'open.jsonl')}"]
    trace = run(*words, "--", on_c(program), "bug", env={"WINEDEBUG": "-all,+advapi,+eventlog"}).stderr
    assert list(tmp_path.iterdir()) == []

    [event] = events_in(DRIVE / "windows/logs/SecHeap/events.jsonl", program)
    assert event in read_events(succeed(*COMMAND, "events", "--json"))
    assert re.search(r'RegisterEventSourceW.*L"SecHeap"', trace)
    assert re.search(rf"ReportEventW \(\w+,0x0001,0x0000,0x00000001,.*\n.*\b{event['pid']}\b", trace)
    assert list((DRIVE / "windows/logs/SecHeap/outbox").iterdir()) == []


@pytest.mark.parametrize("target", ["win64", "win32"])
def test_an_attached_process_starts_no_relay_and_its_event_waits_for_one(target):
    program = add_program(f"attached{uuid.uuid4().hex}.exe", target)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    traced = {"WINEDEBUG": "-all,+advapi,+eventlog,+process"}
    with subprocess.Popen(
        [*ELEVATED, on_c(program), "obey"], text=True, env=os.environ | traced, **pipes
    ) as process:
        pid = Subject(process).pid
        succeed(*COMMAND, "attach", str(pid))
        assert "secheap.exe" not in process.communicate("misuse\n", timeout=120)[1]
    trace = run(*COMMAND, "events", "--relay-for", str(pid), env=traced).stderr
    assert re.search(rf"ReportEventW \(\w+,0x0001,0x0000,0x00000001,.*\n.*\b{pid}\b", trace)
    assert list((DRIVE / "windows/logs/SecHeap/outbox").iterdir()) == []


@pytest.mark.parametrize("target", ["win64", "win32"])
def test_an_event_is_kept_while_another_program_locks_the_log(target):
    program = add_program(f"locked{uuid.uuid4().hex}.exe", target)
    log = DRIVE / "windows/logs/SecHeap/events.jsonl"
    log.parent.mkdir(parents=True, exist_ok=True)
    # The shell holds the file to which it redirects, and lets nobody else write it.
    words = [WINDOWS.path(paths.WINDOWS_COMMAND), "run", "--", on_c(program), "bug", ">>", on_c(log)]
    assert "secheap: double-free" in run(*ELEVATED, "cmd", "/c", *words).stderr
    [event] = events_in(log.with_suffix(".jsonl.0"), program)
    assert event in read_events(succeed(*COMMAND, "events", "--json"))
    log.with_suffix(".jsonl.0").unlink()


def test_an_administrator_sees_other_accounts_logs():
    event = {"format": 1, "image": uuid.uuid4().hex}
    file = DRIVE / "users/Other Account/AppData/Local/SecHeap/events.jsonl"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(event))
    found = read_events(succeed(*COMMAND, "events", "--json"))
    shutil.rmtree(DRIVE / "users/Other Account")
    assert found.count(event) == 1


@pytest.mark.parametrize("account", ["unelevated", "service"])
def test_whoever_is_no_elevated_administrator_logs_in_their_own_profile(account):
    command = [paths.WINE, WINDOWS.subject, account, WINDOWS.path(paths.WINDOWS_COMMAND)]
    program = add_program(f"ordinary{uuid.uuid4().hex}.exe")
    run(*command, "run", "--", on_c(program), "bug")
    [file] = DRIVE.glob("users/*/AppData/Local/SecHeap/events.jsonl")
    [event] = events_in(file, program)
    assert event in read_events(succeed(*command, "events", "--json"))
