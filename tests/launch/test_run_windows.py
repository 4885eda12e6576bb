import shutil
import subprocess

import pytest
from support import paths

from launch.common import AWKWARD, PROBE, assert_one_line, secheap_exe, secheap_exe_seeing, windows_path, wine

both = pytest.mark.parametrize("bits", [32, 64])
COMMAND = windows_path(paths.WINDOWS_COMMAND)


@both
def test_arguments_and_streams_pass_unchanged(bits):
    result = secheap_exe("run", "--", PROBE[bits], "show", "streams", "echo", *AWKWARD, input="in\0put")
    expected = f"{bits} hooked\nin\0put" + "".join(f"[{word}]" for word in AWKWARD)
    assert (result.returncode, result.stdout, result.stderr) == (0, expected, "to stderr")


def test_the_command_line_passes_as_it_was_typed(tmp_path):
    tail = f'"{PROBE[64]}"  line   "a"b"" \\" "open'
    (tmp_path / "typed.bat").write_text(f'@"{COMMAND}" run --set "exclude=x y" -- {tail}')
    assert wine("cmd", "/c", "typed.bat", cwd=tmp_path).stdout == f"[{tail}]"


def test_all_32_bits_of_the_exit_code_pass():
    assert (
        wine(PROBE[64], "spawn", "wide", COMMAND, "run", PROBE[32], "exit", "0xC0000135").stdout
        == "exit c0000135\n"
    )


def test_ctrl_c_is_left_to_the_program():
    result = wine(PROBE[64], "spawn", "new-console", COMMAND, "run", PROBE[64], "interrupt", "exit", "42")
    assert result.returncode == 42


def test_killing_the_command_kills_the_program():
    words = [paths.WINE, paths.WINDOWS_COMMAND, "run", PROBE[64], "show", "serve"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout.readline() == b"64 hooked\n"
        process.kill()
        assert process.stdout.read() == b""


def test_settings_come_from_the_variable_and_the_flags():
    environment = {"SECHEAP_OPTIONS": "on_violation=log"}
    audited = secheap_exe("run", PROBE[32], "double-free", env=environment)
    assert (audited.stdout, audited.stderr[:20]) == ("survived\n", "secheap: double-free")
    assert (
        secheap_exe("run", "--set", "on_violation=abort", PROBE[32], "double-free", env=environment).stdout
        == ""
    )


def test_a_name_is_searched_for_as_a_shell_would(tmp_path):
    shutil.copy(paths.program("launch_probe", "win64"), tmp_path / "probe 3.11.exe")
    (tmp_path / "batch.cmd").write_text("@exit /b 9\n")
    assert (
        secheap_exe("run", "probe 3.11", "show", env={"WINEPATH": windows_path(tmp_path)}).stdout
        == "64 hooked\n"
    )
    assert secheap_exe("run", "./batch.cmd", cwd=tmp_path).returncode == 9


def test_what_cannot_run_gets_one_line(tmp_path):
    (tmp_path / "text.exe").write_text("MZ, but no program")
    assert_one_line(secheap_exe("run", "--", "no 日本"), 127, "no 日本")
    assert_one_line(secheap_exe("run", "--", tmp_path), 126, "folder")
    assert_one_line(secheap_exe("run", "--", tmp_path / "text.exe"), 126, "text.exe")
    assert_one_line(secheap_exe("run", "--set", "nope=1", "--", PROBE[64], "show"), 125, "nope")


def test_a_program_that_lacks_a_dll_of_its_own_gets_one_line(tmp_path):
    program = paths.program("launch_probe", "win64").read_bytes()
    (tmp_path / "lacking.exe").write_bytes(program.replace(b"ADVAPI32.dll", b"NOTHERE0.dll"))
    assert_one_line(secheap_exe("run", tmp_path / "lacking.exe"), 126, "a DLL that it needs is missing")


@both
def test_a_missing_or_damaged_file_stops_the_run(tmp_path, bits):
    command = shutil.copytree(paths.DIST / "windows", tmp_path / "copy") / "secheap.exe"
    dll = command.with_name(f"secheap{bits}.dll")
    if bits == 32:
        command.with_name("secheap-helper32.exe").unlink()
        assert_one_line(wine(command, "run", PROBE[bits], "show"), 125, "secheap-helper32.exe", "missing")
    dll.write_bytes(dll.read_bytes()[:5000])
    assert_one_line(wine(command, "run", PROBE[bits], "show"), 125, dll.name, "damaged")
    dll.unlink()
    assert_one_line(wine(command, "run", PROBE[bits], "show"), 125, dll.name, "missing")


def test_it_works_from_a_folder_outside_the_code_page(tmp_path):
    command = shutil.copytree(paths.DIST / "windows", tmp_path / "a b 日本語 Ж😀") / "secheap.exe"
    steps = ["double-free", "spawn", "wide"]
    result = wine(command, "run", "--audit", PROBE[64], *steps, PROBE[32], *steps, PROBE[64], "double-free")
    assert result.stderr.count("secheap: double-free") == 3


def test_a_program_that_refuses_runs_with_a_warning():
    result = secheap_exe_seeing("signature", "run", PROBE[64], "show", "exit", "4")
    assert (result.returncode, result.stdout) == (4, "64 plain\n")
    assert "runs unprotected: its signature policy" in result.stderr
