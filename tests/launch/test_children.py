import json
import os
import shutil

import pytest
from support import paths

from launch.common import PROBE, secheap_exe, windows_path, wine

COMMAND = windows_path(paths.WINDOWS_COMMAND)


def chain(*links, how="wide", step="show"):
    """Each probe takes the step, and then starts the next."""
    words = []
    for bits in links:
        words += ["spawn", how, PROBE[bits], step]
    return words[2:]


def test_settings_reach_every_generation_across_bitness():
    result = secheap_exe("run", "--audit", *chain(64, 32, 32, 64, step="double-free"), "exit", "7")
    assert (result.returncode, result.stdout) == (7, "survived\n" * 4)
    assert result.stderr.count("secheap: double-free") == 4


@pytest.mark.parametrize("engine", ["detours", "iat"])
def test_every_way_to_create_a_process_is_followed(engine):
    words = [PROBE[64]]
    for how in ["wide", "ansi", "as-user", "suspended"]:
        words += ["spawn", how, PROBE[64], "show"]
    assert secheap_exe("run", "--set", f"engine={engine}", *words).stdout == "64 hooked\n" * 4


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("children=none", "plain plain"),
        ("children=same-image", "hooked plain"),
        ("exclude=other.exe;LAUNCH_*.EXE", "plain plain"),
        ("exclude=*\\win32\\*", "hooked plain"),
    ],
)
def test_children_and_exclude_choose(setting, expected):
    result = secheap_exe("run", "--set", setting, *chain(64, 64, 32))
    assert (result.stdout.split()[1::2], result.stderr) == (["hooked", *expected.split()], "")


def test_a_failed_creation_keeps_its_error():
    assert (
        secheap_exe("run", PROBE[64], "spawn", "wide", "nowhere.exe").stderr
        == "probe: CreateProcess failed (error 2)\n"
    )


def test_a_nested_run_has_its_own_settings():
    result = secheap_exe(
        "run", PROBE[64], "spawn", "wide", COMMAND, "run", "--audit", PROBE[64], "double-free"
    )
    assert result.stdout == "survived\n"


def refusal_of_child(result):
    """The child printed its pid and whether it is hooked, and then ran `status --json`."""
    pid, shown, status = result.stdout.split("\n", 2)
    assert (shown.split()[1], result.stderr) == ("plain", "")
    (entry,) = (entry for entry in json.loads(status) if entry["pid"] == int(pid))
    assert entry["state"] == "refused"
    return entry["reason"]


REPORTING = ["pid", "show", "spawn", "wide", COMMAND, "status", "--json"]


@pytest.mark.parametrize(
    ("bits", "policy", "reason"),
    [
        (64, "signature", "signature-policy"),
        (32, "dynamic-code", "dynamic-code-policy"),
        (64, "strict-cfg", "blocked"),
        (64, "unreadable", "access-denied"),
    ],
)
def test_a_child_with_a_policy_starts_plainly_and_is_listed(bits, policy, reason):
    words = [PROBE[bits], "fake-policy", "spawn", "wide", PROBE[64], *REPORTING]
    assert refusal_of_child(secheap_exe("run", *words, env={"PROBE_POLICY": policy})) == reason


@pytest.mark.skipif(os.getuid() != 0, reason="Wine lets a file's owner past any sandbox")
def test_a_sandboxed_child_that_may_not_read_the_dll_starts_plainly(tmp_path):
    folder = shutil.copytree(paths.DIST / "windows", tmp_path / "copy")
    os.chown(folder / "secheap64.dll", 1, 1)
    log = tmp_path / "events"
    settings = ["--set", f"log_path={windows_path(log)}"]
    result = wine(folder / "secheap.exe", "run", *settings, *chain(64, 64, how="sandboxed"))
    assert result.stdout == "64 hooked\n64 plain\n"
    assert "may not read" in log.read_text()


def test_a_child_starts_plainly_when_its_dll_is_gone(tmp_path):
    folder = shutil.copytree(paths.DIST / "windows", tmp_path / "copy")
    (folder / "secheap32.dll").unlink()
    settings = ["--set", f"log_path={windows_path(tmp_path / 'events')}"]
    result = wine(folder / "secheap.exe", "run", *settings, PROBE[64], "spawn", "wide", PROBE[32], *REPORTING)
    assert refusal_of_child(result) == "blocked"
    assert "missing: secheap32.dll" in (tmp_path / "events").read_text()
