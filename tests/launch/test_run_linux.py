import os
import shutil
import signal
import struct
import subprocess
import sys

import pytest
from support import paths

from launch.common import AWKWARD, assert_one_line, run

PROBE = paths.program("launch_probe")
STATIC = paths.program("launch_probe_static")


def protect(*words, command=paths.COMMAND, **options):
    return run(command, "run", "--", *words, **options)


def assert_protected(result):
    assert result.stderr.startswith("secheap: double-free"), result.stderr


def executable(path, contents):
    path.write_bytes(contents)
    path.chmod(0o755)
    return path


def install(prefix):
    shutil.copytree(paths.DIST / "linux", prefix)
    return prefix / "bin/secheap"


def test_arguments_pass_unchanged():
    result = protect("launch_probe", *AWKWARD, env={"PATH": f"/nowhere:{PROBE.parent}"})
    assert (result.stdout, result.stderr) == ("".join(f"[{word}]" for word in ["launch_probe", *AWKWARD]), "")


def test_the_dashes_may_be_left_out():
    assert (
        run(paths.COMMAND, "run", "--profile", "fast", PROBE, "--audit", "--").stdout
        == f"[{PROBE}][--audit][--]"
    )


def test_streams_and_exit_code_pass_unchanged():
    result = protect("sh", "-c", "cat; echo err >&2; exit 200", input="in\0put")
    assert (result.returncode, result.stdout, result.stderr) == (200, "in\0put", "err\n")


def test_the_program_takes_over_the_process_and_its_ctrl_c():
    words = [paths.COMMAND, "run", "--", "sh", "-c", "echo $SECHEAP_ROOT; exec cat"]
    with subprocess.Popen(
        words,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == f"{process.pid}:{os.path.realpath(shutil.which('sh'))}\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT


def test_no_descriptor_is_left_open():
    assert protect("ls", "/proc/self/fd").stdout == run("ls", "/proc/self/fd").stdout


def test_what_cannot_run_gets_one_line(tmp_path):
    (tmp_path / "data").touch()
    assert_one_line(protect("no-such\nprogram"), 127, "no-such\\x0aprogram")
    assert_one_line(protect(""), 127)
    assert_one_line(protect(tmp_path), 126, "directory")
    assert_one_line(protect("data", env={"PATH": str(tmp_path)}), 126, "Permission denied")
    assert_one_line(
        protect(executable(tmp_path / "orphan", b"#!/no/shell\n")), 127, "interpreter '/no/shell'"
    )
    assert_one_line(
        protect(executable(tmp_path / "crlf", b"#!/bin/sh\r\n")), 127, "interpreter '/bin/sh\\x0d'"
    )
    assert_one_line(protect(executable(tmp_path / "loop", f"#!{tmp_path}/loop\n".encode())), 126)


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "#! /usr/bin/env -S A=1 sh -e", ""])
def test_a_script_is_protected(tmp_path, first_line):
    assert_protected(
        protect(executable(tmp_path / "script", f"{first_line}\n'{PROBE}' double-free\n".encode()))
    )


@pytest.mark.parametrize("folder", ["usr", "with space", "with:colon", "$LIB é"])
def test_it_works_from_any_folder_and_through_a_link(tmp_path, folder):
    (tmp_path / "link").symlink_to(install(tmp_path / folder))
    closes_descriptors = f"import subprocess; subprocess.run([{str(PROBE)!r}, 'double-free'], cwd='/')"
    environment = {"XDG_RUNTIME_DIR": str(tmp_path)}
    assert_protected(
        protect(sys.executable, "-c", closes_descriptors, command=tmp_path / "link", env=environment)
    )


def test_the_link_never_lies_where_others_can_replace_it(tmp_path):
    command = install(tmp_path / "a b")
    (tmp_path / ".cache").mkdir(0o700)
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    environment = {"XDG_RUNTIME_DIR": str(tmp_path / "open"), "HOME": str(tmp_path)}
    assert protect("printenv", "LD_PRELOAD", command=command, env=environment).stdout.startswith(
        f"{tmp_path}/.cache/"
    )


def test_a_missing_or_cut_library_stops_the_run(tmp_path):
    command = install(tmp_path / "usr")
    library = tmp_path / "usr/lib/libsecheap.so"
    library.write_bytes(library.read_bytes()[:5000])
    assert_one_line(protect(PROBE, command=command), 125, str(library), "damaged")
    library.unlink()
    assert_one_line(protect(PROBE, command=command), 125, str(library), "missing")


def test_other_preloads_stay_and_secheap_comes_first_and_once():
    result = protect(
        paths.COMMAND, "run", "printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6 libdl.so.2"}
    )
    first, *others = result.stdout.strip().split(":")
    assert paths.LIBRARY.samefile(first)
    assert others == ["libm.so.6", "libdl.so.2"]


def assert_warned(result, phrase):
    assert result.stderr.count("\n") == 1, result.stderr
    assert "runs unprotected" in result.stderr
    assert phrase in result.stderr


def test_a_static_program_runs_with_a_warning(tmp_path):
    result = protect(STATIC)
    assert (result.returncode, result.stdout) == (0, f"[{STATIC}]")
    assert_warned(result, "it is statically linked")
    (tmp_path / "static").symlink_to(STATIC)
    for line in [f"#!{tmp_path}/static", "#!/usr/bin/env static"]:
        script = executable(tmp_path / "script", line.encode())
        assert_warned(protect(script, env={"PATH": str(tmp_path)}), f"interpreter '{STATIC}' is statically")


def test_a_32_bit_program_gets_a_warning(tmp_path):
    exit_7 = bytes.fromhex("b801000000 bb07000000 cd80")
    header = b"\x7fELF\1\1\1".ljust(16, b"\0") + struct.pack(
        "<2H5I6H", 2, 3, 1, 0x8048054, 52, 0, 0, 52, 32, 1, 0, 0, 0
    )
    segment = struct.pack("<8I", 1, 0, 0x8048000, 0, 96, 96, 5, 4096)
    result = protect(executable(tmp_path / "old", header + segment + exit_7))
    assert result.returncode == 7
    assert_warned(result, "not a 64-bit")


def test_a_program_of_another_c_library_gets_a_warning(tmp_path):
    (tmp_path / "ld-musl.so").symlink_to("/lib64/ld-linux-x86-64.so.2")
    loader = b"/lib64/ld-linux-x86-64.so.2"
    program = executable(
        tmp_path / "other", PROBE.read_bytes().replace(loader, b"ld-musl.so".ljust(len(loader), b"\0"))
    )
    assert_warned(protect(program, cwd=tmp_path), "does not use glibc")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(
    ("mode", "owner", "phrase"), [(0o4755, (1, 0), "set-user-ID"), (0o2755, (0, 1), "set-group-ID")]
)
def test_a_warning_comes_just_when_privilege_drops_the_library(tmp_path, mode, owner, phrase):
    program = executable(tmp_path / "privileged", PROBE.read_bytes())
    program.chmod(mode)
    assert_protected(protect(program, "double-free"))
    os.chown(program, *owner)
    program.chmod(mode)
    stderr = protect(program, "double-free").stderr
    assert (phrase in stderr) != ("secheap: double-free" in stderr)
