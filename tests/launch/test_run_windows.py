import json
import shutil
import struct
import subprocess

import pytest
from support import paths

from launch.common import (
    ALL_GIVEN_BACK,
    AWKWARD,
    PROBE,
    assert_one_line,
    secheap_exe,
    secheap_exe_seeing,
    windows_path,
    wine,
)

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


@both
def test_the_command_keeps_no_handle_and_no_folder_of_the_programs(tmp_path, bits):
    result = wine(PROBE[bits], "lend", windows_path(tmp_path / "first"), COMMAND, "run", PROBE[bits])
    assert result.returncode == ALL_GIVEN_BACK


@both
def test_a_dll_that_the_program_lacks_is_named(tmp_path, bits):
    program = paths.program("launch_probe", f"win{bits}").read_bytes()
    (tmp_path / "lacking.exe").write_bytes(program.replace(b"ADVAPI32.dll", b"NOTHERE0.dll"))
    start = ["run", tmp_path / "lacking.exe"]
    assert_one_line(secheap_exe(*start), 126, "a DLL that it needs is missing: 'NOTHERE0.dll'")

    library = paths.program("launch_policy", f"win{bits}").with_suffix(".dll").read_bytes()
    (tmp_path / "NOTHERE0.dll").write_bytes(library.replace(b"KERNEL32.dll", b"NOTHERE1.dll"))
    assert_one_line(secheap_exe(*start), 126, "'NOTHERE1.dll'")

    shutil.copy(paths.DIST / f"windows/secheap{96 - bits}.dll", tmp_path / "NOTHERE0.dll")
    assert_one_line(secheap_exe(*start), 126, "'NOTHERE0.dll'")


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


@pytest.mark.parametrize(
    ("policy", "cause"),
    [("strict-cfg", "Control Flow Guard"), ("cet", "shadow stack"), ("cet-audit", ""), ("older-windows", "")],
)
def test_a_policy_that_the_dll_does_not_meet_keeps_it_out(policy, cause):
    result = secheap_exe_seeing(policy, "run", PROBE[64], "show")
    assert result.stdout == ("64 plain\n" if cause else "64 hooked\n")
    assert cause in result.stderr


def test_a_death_by_strict_cfg_gets_one_line():
    assert_one_line(secheap_exe_seeing("fatal-cfg", "run", PROBE[64], "show"), 126, "Control Flow Guard")


class Image:
    """A program's file, whose header can be changed."""

    def __init__(self, file):
        self.bytes = bytearray(file.read_bytes())
        self.optional = self.get(0x3C) + 24
        self.directories = self.optional + (112 if self.get(self.optional, "<H") == 0x20B else 96)

    def get(self, offset, form="<I"):
        return struct.unpack_from(form, self.bytes, offset)[0]

    def put(self, offset, *values):
        struct.pack_into(f"<{len(values)}I", self.bytes, offset, *values)

    def directory(self, index):
        return self.directories + 8 * index

    def offset_of(self, address):
        first = self.optional + self.get(self.optional - 4, "<H")
        for section in range(first, first + 40 * self.get(self.optional - 18, "<H"), 40):
            if 0 <= address - self.get(section + 12) < self.get(section + 16):
                return address - self.get(section + 12) + self.get(section + 20)
        raise LookupError(address)


def test_a_dll_that_is_marked_for_a_policy_is_let_in(tmp_path):
    folder = shutil.copytree(paths.DIST / "windows", tmp_path / "copy")
    dll = Image(folder / "secheap64.dll")
    dll.put(dll.optional + 68, dll.get(dll.optional + 68) | 0x4000 << 16)  # GUARD_CF
    debug = dll.offset_of(dll.get(dll.directory(6)))
    dll.put(debug + 12, 20)  # The entry of the build id becomes that of /CETCOMPAT.
    dll.put(dll.get(debug + 24), 1)
    (folder / "secheap64.dll").write_bytes(dll.bytes)
    for policy, state in [("strict-cfg", "hooked"), ("cet", "hooked"), ("cet-ehcont", "plain")]:
        result = secheap_exe_seeing(policy, "run", PROBE[64], "show", command=folder / "secheap.exe")
        assert result.stdout == f"64 {state}\n", policy


def test_a_program_with_a_rule_gets_the_hook_once_with_the_command_lines_settings():
    stub = windows_path(paths.DIST / "windows/secheap-stub.exe")
    report = ["pid", "spawn", "wide", COMMAND, "status", "--json"]
    result = secheap_exe_seeing(
        "none", "run", "--audit", PROBE[64], *report, debugger=f'"{stub}" "{PROBE[64]}"'
    )
    pid, listing = result.stdout.split("\n", 1)
    protected = {entry["pid"]: entry for entry in json.loads(listing)}
    assert protected[int(pid)]["on_violation"] == "log"
    assert protected[int(pid)]["parent_pid"] not in protected, "a stub with the hook stands in between"


def test_another_products_debugger_stays():
    result = secheap_exe_seeing("none", "run", PROBE[64], "show", debugger=f'"{PROBE[64]}" echo')
    assert result.stdout == f"[{PROBE[64]}][show]"


ODDITIES = {
    "short import table": lambda image: image.put(image.directory(1) + 4, 20),
    "import table of no size": lambda image: image.put(image.directory(1) + 4, 0),
    "endless import table": lambda image: image.put(image.directory(1) + 4, 0xFFFFFFF0),
    "import slots of no size": lambda image: image.put(image.directory(12) + 4, 0),
    "few directories": lambda image: image.put(image.directories - 4, 10),
    "exports outside the file": lambda image: image.put(image.directory(0), 0x7FFF0000, 40),
    "exports that are code": lambda image: image.put(image.directory(0), 0x1000, 40),
}


@pytest.mark.parametrize(
    ("bits", "oddity"), [(32, "short import table"), *((64, oddity) for oddity in ODDITIES)]
)
def test_a_header_that_the_loader_accepts_starts_protected(tmp_path, bits, oddity):
    image = Image(paths.program("launch_probe", f"win{bits}"))
    ODDITIES[oddity](image)
    (tmp_path / "odd.exe").write_bytes(image.bytes)
    odd = windows_path(tmp_path / "odd.exe")
    result = secheap_exe("run", odd, "show", "spawn", "wide", odd, "show")
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{bits} hooked\n" * 2, "")
