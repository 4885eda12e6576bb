"""Reports and their events, on every system, and the way from them to source lines."""

import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from support import paths

from deploy.systems import read_events, run, succeed

SOURCE = Path(__file__).with_name("subject.cpp").read_text().splitlines()


def place_of(marker):
    return f"subject.cpp:{next(number for number, line in enumerate(SOURCE, 1) if line.endswith(marker))}"


def test_a_report_and_its_event_lead_to_the_source_lines(system, log):
    result = run(*system.protected(log, "--set", "stack_depth=8"), "bug")
    assert result.returncode != 0
    assert result.stdout == ""
    assert re.match(r"secheap: double-free at 0x\w+: block size 40, offset 0, noticed at free", result.stderr)
    assert re.search(r"\n    #\d .*deploy_subject(.exe)?\+0x\w+ \(build id [0-9a-f]{32,}\)\n", result.stderr)

    [event] = read_events(log.read_text())
    wanted = {"format": 1, "kind": "double-free", "action": "blocked", "size": 40, "offset": 0}
    assert {name: event[name] for name in wanted} == wanted
    assert event["image"] == system.path(system.subject)
    assert f"process {event['pid']} " in result.stderr
    assert event["version"] in succeed(paths.COMMAND, "--version")
    assert abs(datetime.now(UTC) - datetime.fromisoformat(event["time"])).total_seconds() < 600

    for text in (result.stderr, log.read_text(), "Mar  1 host secheap[7]: " + log.read_text()):
        lines = succeed(paths.COMMAND, "symbolize", "--modules", system.subject.parent, input=text)
        noticed, allocated, freed = re.split("allocated at|freed at", lines)
        assert "free_twice" in noticed
        assert place_of("noticed here") in noticed
        assert place_of("allocated here") in allocated
        assert place_of("freed here") in freed


def test_another_build_gives_no_lines(system, log, tmp_path):
    program = Path(shutil.copy(system.subject, tmp_path))
    report = run(*system.protected(log, program=program), "bug").stderr
    shutil.copy(paths.COMMAND if system.is_linux else paths.WINDOWS_COMMAND, program)
    result = run(paths.COMMAND, "symbolize", "--modules", tmp_path, input=report)
    assert "is another build" in result.stderr
    assert "free_twice" not in result.stdout


def test_audit_mode_reports_a_repeated_bug_once(system, log):
    result = run(*system.protected(log, "--audit"), "repeat")
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert result.stderr.count("secheap: double-free") == 1
    assert [event["action"] for event in read_events(log.read_text())] == ["audited"]


def test_many_writers_lose_and_mix_nothing_and_agree_on_signatures(system, log):
    writers = 24 if system.is_linux else 4
    words = [*system.protected(log, "--audit"), "distinct"]
    processes = [subprocess.Popen(words, stderr=subprocess.DEVNULL) for _ in range(writers)]
    assert [process.wait() for process in processes] == [0] * writers
    events = read_events(log.read_text())
    assert len(events) == 10 * writers
    assert len({event["signature"] for event in events}) == 10


def test_a_cut_last_line_hides_nothing(system, log):
    run(*system.protected(log), "bug")
    log.write_text(log.read_text() + log.read_text()[:100])
    run(*system.protected(log), "bug")
    result = run(*system.command, "events", "--json", system.path(log))
    assert (result.returncode, len(read_events(result.stdout))) == (0, 2)
    assert "skipped 1 cut" in result.stderr


def test_a_full_log_is_renamed_and_still_read(system, log):
    older = log.with_name(log.name + ".1")
    older.write_text("to be replaced\n")
    log.write_text("\n" * (8 << 20))
    run(*system.protected(log, "--audit"), "distinct")
    assert len(read_events(older.read_text().strip())) == 1
    options = {"SECHEAP_OPTIONS": f"log_path='{system.path(log)}'"}
    assert len(read_events(succeed(*system.command, "events", "--json", env=options))) == 10


def test_the_null_device_takes_events_without_a_warning(system):
    nowhere = "log_path=" + ("/dev/null" if system.is_linux else "NUL")
    words = [
        *system.command,
        "run",
        "--set",
        "system_log=off",
        "--set",
        nowhere,
        "--",
        system.path(system.subject),
    ]
    errors = run(*words, "bug").stderr
    assert errors.startswith("secheap: double-free")
    assert "warning" not in errors
