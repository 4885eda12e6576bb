"""`status` finds a private allocator by the program's files, or by the memory that bypasses SecHeap."""

import json
import subprocess
import time

import pytest
from deploy.systems import obeying, succeed
from support import paths
from support.choices import long_but

from private.using import DEBIAN, REPLACE, SYSTEM

HOARDER = paths.program("hoarder", SYSTEM.name)
READ_SIZE = (256 << 10) - 32  # What `status` reads of a file at a time.
only_linux = pytest.mark.skipif(not SYSTEM.is_linux, reason="it is a Linux program")


def hoarder(tmp_path, *settings):
    return SYSTEM.protected(tmp_path / "log", *settings, program=HOARDER)


def status_of(words):
    with obeying(words) as process:
        return SYSTEM.status_of(process.pid)


def note_of(status):
    assert (status["state"], status["reason"]) == ("partial", "private-allocator")
    return status["note"]


@pytest.mark.parametrize("profile", long_but(["compat", "balanced"], paths.PROFILES))
def test_stacks_data_and_blocks_are_no_private_allocator(profile, tmp_path):
    status = status_of([*hoarder(tmp_path, "--profile", profile), "ordinary"])
    assert status["reason"] != "private-allocator" and status["allocations"] > 100000


@pytest.mark.parametrize("kind", ["pages", "both"])
@pytest.mark.parametrize("profile", ["balanced", pytest.param("compat", marks=only_linux)])
def test_pages_from_the_system_are_seen(kind, profile, tmp_path):
    assert "MiB of its memory bypass" in note_of(status_of([*hoarder(tmp_path, "--profile", profile), kind]))


def test_the_table_gives_the_reason(tmp_path):
    with obeying([*hoarder(tmp_path), "pages"]) as process:
        table = succeed(*SYSTEM.command, "status")
    [row] = [line for line in table.splitlines() if line.split()[:1] == [str(process.pid)]]
    assert "partial (private-allocator)" in row and f"Process {process.pid}: at least" in table


@pytest.mark.skipif(SYSTEM.is_linux, reason="only Windows can attach")
def test_memory_from_before_an_attach_is_no_private_allocator():
    with obeying([*SYSTEM.launcher, SYSTEM.path(HOARDER), "ordinary"]) as process:
        succeed(*SYSTEM.command, "attach", str(process.pid), "--set", "system_log=off")
        assert SYSTEM.status_of(process.pid)["reason"] == "late-attach"


@pytest.mark.parametrize(
    ("text", "name"), [(b"partition_alloc/partitions", "PartitionAlloc"), (b"<jemalloc>: Error", "jemalloc")]
)
@pytest.mark.parametrize("offset", [100, 8], ids=["whole", "across-two-reads"])
def test_a_library_is_known_by_its_texts(text, name, offset, tmp_path):
    built = paths.BUILD / SYSTEM.name / "bin" / ("libhoarded.so" if SYSTEM.is_linux else "hoarded.dll")
    library = tmp_path / f"plugin{built.suffix}"
    library.write_bytes(built.read_bytes().ljust(16 * READ_SIZE - offset, b"\0") + text)
    status = status_of([*hoarder(tmp_path), "library", SYSTEM.path(library)])
    assert name in note_of(status) and library.name in status["note"]
    assert status_of([*hoarder(tmp_path), "library", SYSTEM.path(built)])["state"] == "protected"


@only_linux
@pytest.mark.parametrize("settings", [(), REPLACE])
@pytest.mark.parametrize("family", ["mimalloc", "tcmalloc"])
def test_an_allocator_from_dlopen_is_seen(family, settings, tmp_path):
    assert family in note_of(status_of([*hoarder(tmp_path, *settings), "library", DEBIAN[family]]))


JAVA = "class Wait { public static void main(String[] words) throws Exception { System.in.read(); } }"
GO = 'package main\nimport "C"\nimport "os"\nfunc main() { os.Stdin.Read(make([]byte, 1)) }\n'


@only_linux
@pytest.mark.parametrize("name", long_but(["jemalloc", "V8", "Java"], ["jemalloc", "V8", "Java", "Go"]))
def test_real_programs_are_seen(name, tmp_path):
    (tmp_path / "Wait.java").write_text(JAVA)
    if name == "Go":
        (tmp_path / "wait.go").write_text(GO)
        succeed("go", "build", "-ldflags=-s", "wait.go", cwd=tmp_path, env={"CGO_ENABLED": "1"})
    words = {
        "jemalloc": [paths.BUILD / "venv/bin/ruff", "format", "-"],
        "V8": ["node"],
        "Java": ["java", "-XX:-UsePerfData", tmp_path / "Wait.java"],
        "Go": [tmp_path / "wait"],
    }[name]
    env = [f"LD_PRELOAD={paths.LIBRARY}", "SECHEAP_OPTIONS=system_log=off"]
    with subprocess.Popen(["env", *env, *words], stdin=subprocess.PIPE) as process:
        # The program gives no sign that it has started.
        for _ in range(600):
            listed = json.loads(succeed(*SYSTEM.command, "status", "--json"))
            if notes := [entry["note"] for entry in listed if entry["pid"] == process.pid and entry["note"]]:
                break
            time.sleep(0.05)
        process.kill()
    assert notes and name in notes[0]
