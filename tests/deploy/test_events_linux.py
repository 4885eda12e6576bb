"""Where events go on Linux, what may go wrong there, and how logs are read."""

import fcntl
import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from support import paths

from deploy.systems import read_events, run, succeed

EVENT = {"format": 1, "time": "2026-01-01T00:00:00.000Z", "pid": 7, "image": "/bin/é", "kind": "overflow"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    return tmp_path / "home"


def usual_log(home):
    return home / ".local/state/secheap/events.jsonl"


def test_events_go_to_a_private_log_in_the_home_folder(system, home):
    run(paths.COMMAND, "run", "--set", "system_log=off", "--", system.subject, "bug")
    [event] = read_events(usual_log(home).read_text())
    assert usual_log(home).stat().st_mode & 0o777 == 0o600
    assert event in read_events(succeed(paths.COMMAND, "events", "--json"))
    row = next(line for line in succeed(paths.COMMAND, "events").splitlines() if event["time"] in line)
    assert row.split()[1:5] == [str(event["pid"]), "blocked", "double-free", event["signature"]]


def test_a_locked_log_holds_up_no_report_and_loses_no_event(system, log):
    with log.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        command = [*system.protected(log, "--audit"), "distinct"]
        subprocess.run(command, capture_output=True, check=True, timeout=45)
    assert len(read_events(log.read_text())) == 10


def test_a_full_disk_sends_the_event_to_the_usual_log(system, home):
    result = run(*system.protected(Path("/dev/full"), "--audit"), "bug")
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert "secheap: warning: log_path cannot be written" in result.stderr
    assert len(read_events(usual_log(home).read_text())) == 1


def test_a_file_size_limit_and_a_closed_pipe_raise_no_signal(system, log, home):
    run(*system.protected(log), "bug")
    earlier = log.read_text()
    limit = len(earlier) + 100
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*system.protected(log, "--audit"), "bug"],
        stdout=subprocess.PIPE,
        stderr=writer,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    os.close(writer)
    assert (result.returncode, result.stdout) == (0, b"done\n")
    assert log.stat().st_size == limit
    assert read_events(succeed(paths.COMMAND, "events", "--json", log)) == read_events(earlier)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root is elevated")
def test_a_folder_on_the_way_may_be_open_to_a_group(system, tmp_path):
    """As /var/log is on Ubuntu."""
    (tmp_path / "log").mkdir()
    (tmp_path / "log").chmod(0o775)
    log = tmp_path / "log/secheap/events.jsonl"
    run(*system.protected(log), "bug")
    assert len(read_events(log.read_text())) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root is elevated")
@pytest.mark.parametrize("flaw", ["owner", "mode", "link", "hard link", "linked folder"])
def test_root_writes_to_no_path_that_a_user_controls(system, tmp_path, home, flaw):
    folder, victim = tmp_path / "logs", tmp_path / "victim/events.jsonl"
    victim.parent.mkdir()
    victim.write_text("")
    if flaw == "linked folder":
        folder.symlink_to(victim.parent)
    else:
        folder.mkdir()
    log = folder / "events.jsonl"
    {
        "owner": lambda: os.chown(folder, 65534, 65534),
        "mode": lambda: folder.chmod(0o777),
        "link": lambda: log.symlink_to(victim),
        "hard link": lambda: log.hardlink_to(victim),
    }.get(flaw, lambda: None)()
    run(*system.protected(log), "bug")
    assert victim.read_text() == ""
    assert not log.exists() or log.read_text() == ""
    assert len(read_events(usual_log(home).read_text())) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_saved_log_reads_like_a_clean_one(log, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    log.write_bytes((mark + (json.dumps(EVENT, ensure_ascii=False) + "\r\n") * 2).encode(encoding))
    result = run(paths.COMMAND, "events", "--json", log)
    assert (read_events(result.stdout), result.stderr) == ([EVENT] * 2, "")


def test_bad_lines_are_counted_and_the_rest_is_shown(log):
    bad = ["[1]", "{}", '{"format":1,"a":' + "[" * 20000 + "]" * 20000 + "}", "x" * 100000]
    odd = {"format": 1, "time": "3", "pid": {"a": []}, "size": "x", "frames": 3}
    log.write_text("\n".join([*bad, json.dumps(odd), '{"format":2}', "\0\0\0" + json.dumps(EVENT)]))
    result = run(paths.COMMAND, "events", log)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 3)
    assert "skipped 4 cut or damaged" in result.stderr
    assert "skipped 1 event(s) whose format needs a newer" in result.stderr


@pytest.mark.parametrize(("name", "cause"), [("/dev/zero", "limit of 64 MiB"), ("/", "Is a directory")])
def test_what_is_no_log_is_refused(name, cause):
    result = run(paths.COMMAND, "events", name)
    assert result.returncode == 1
    assert cause in result.stderr
