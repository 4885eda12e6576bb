"""Where the library cannot serve or is not wanted, the program runs as it would without it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from deploy.private_machine import LIST, private_machine
from support import paths

SOURCE = Path(__file__).with_name("programs") / "portable.c"
HAZARDS = paths.program("linux_hazards")
OLD_GLIBCS = (paths.SOURCE / "scripts/old-glibcs.txt").read_text().splitlines()[1:]
DONE = (0, "done\n", "")
AS_CHILD = ["sh", "-c", '"$@"; exit', "-"]
NARROW_LOADERS = ["/usr/lib/ld-linux.so.2", "/usr/libx32/ld-linux-x32.so.2"]

# What portable.c needs, and then what each loader adds.
OWN_CALLS = {"write": 1, "clone": 56, "execve": 59, "wait4": 61, "exit_group": 231}
ANY_LOADER = {"read": 0, "close": 3, "mmap": 9, "mprotect": 10, "munmap": 11, "brk": 12, "access": 21}
ANY_LOADER |= {"arch_prctl": 158}
OLD_LOADER = {"open": 2, "stat": 4, "fstat": 5}
OWN_LOADER = {"pread64": 17, "set_tid_address": 218, "openat": 257, "newfstatat": 262, "set_robust_list": 273}
OWN_LOADER |= {"prlimit64": 302, "getrandom": 318, "rseq": 334}


def build(libc, program, *flags):
    words = ["musl-gcc" if libc == "musl" else "cc", "-w", "-fno-builtin", SOURCE, "-o", program, *flags]
    if libc in OLD_GLIBCS:
        root = paths.BUILD / "old-glibcs" / libc / "x86_64-conda-linux-gnu/sysroot"
        words += [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64", "-Wl,--disable-new-dtags"]
        words += [f"-Wl,-rpath={root}/lib64,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2"]
    subprocess.run(words, check=True)
    return program


def outcome(result):
    return result.returncode, result.stdout, result.stderr


def run(*words):
    return outcome(subprocess.run(words, capture_output=True, text=True, timeout=60))


def only(calls):
    numbers = map(str, (OWN_CALLS | ANY_LOADER | calls).values())
    return [HAZARDS, "start-with-only", *numbers, "--"]


@pytest.mark.parametrize("flags", [["-Wl,-z,lazy"], ["-Wl,-z,now,--no-as-needed", "-pthread", "-ldl"]])
@pytest.mark.parametrize("libc", [*OLD_GLIBCS, "musl"])
def test_a_child_with_another_c_library_runs_and_is_said_to_be_unprotected(tmp_path, libc, flags):
    program = build(libc, tmp_path / "portable", *flags)
    log = tmp_path / "events.jsonl"
    start = [paths.COMMAND, "run", "--set", f"log_path={log}", "--set", "system_log=off"]
    code, output, said = run(*start, "--profile", "strict", "--", "env", program)
    assert (code, output) == DONE[:2] and said.count("\n") == 1 and "glibc 2.35" in said
    [event] = map(json.loads, log.read_text().splitlines())
    assert (event["action"], event["image"], event["requested_profile"]) == (
        "refused",
        str(program),
        "strict",
    )

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*start, "--", "env", program, "hold"], **pipes) as process:
        assert process.stdout.readline() == b"done\n"
        listed = json.loads(subprocess.check_output([paths.COMMAND, "status", "--json"]))
    assert [row["state"] for row in listed if row["pid"] == process.pid] == ["refused"]
    assert run(*start, "--set", "exclude=portable", "--", *AS_CHILD, program) == DONE


@pytest.mark.parametrize("libc", OLD_GLIBCS)
def test_auto_enable_stops_no_program_with_an_old_loader(libc):
    with private_machine() as machine:
        build(libc, machine.file("/opt/old"), "-Wl,-z,now")
        machine.auto("enable")
        machine.add("/opt/app/*")
        assert outcome(machine.run("/opt/old")) == DONE
        machine.add("/opt/old")
        assert machine.health()["/opt/old"] == "unsupported"
        result = machine.run("/opt/old")
        assert outcome(result)[:2] == DONE[:2] and "glibc 2.35" in result.stderr
        machine.file("/etc/secheap/disabled").touch()
        assert outcome(machine.run("/opt/old")) == DONE


@pytest.mark.parametrize(("libc", "calls"), [("own", OWN_LOADER), (OLD_GLIBCS[0], OLD_LOADER)])
def test_where_no_rule_applies_it_makes_only_the_loaders_calls(libc, calls):
    with private_machine() as machine:
        build(libc, machine.file("/opt/portable"))
        machine.succeed("rm", "-f", *NARROW_LOADERS)
        for change in [
            "true",
            "secheap auto enable",
            "secheap auto add '/opt/app/*'",
            "secheap auto add /opt/portable --profile off",
            "secheap auto add /opt/portable; touch /etc/secheap/disabled",
        ]:
            machine.succeed("sh", "-c", change)
            assert outcome(machine.run(*only(calls), "/opt/portable", "quiet")) == DONE, change


def test_either_form_of_the_entry_works_and_enable_chooses_by_the_machines_loaders():
    with private_machine() as machine:
        machine.succeed("rm", "-f", *NARROW_LOADERS)
        machine.add("/opt/app/*")
        machine.auto("enable")
        plain = machine.file(LIST).read_text()
        machine.file(LIST).write_text("/etc/secheap.preload/$LIB/libsecheap.so\n")
        assert (machine.protects(), machine.health()) == (True, {"/opt/app/*": "ok"})
        machine.auto("enable")
        assert machine.file(LIST).read_text() == plain and "$" not in plain
        machine.succeed("sh", paths.SOURCE / "installer/debian/leave", "remove")
        assert not machine.file(LIST).exists()


@pytest.mark.parametrize("setting", ["exclude=portable", "children=none", "children=same-image"])
def test_an_excluded_child_makes_only_the_loaders_calls(tmp_path, setting):
    program = build("own", tmp_path / "portable")
    start = [paths.COMMAND, "run", "--set", setting, "--", *AS_CHILD]
    assert run(*start, *only(OWN_LOADER), program, "quiet") == DONE


def test_the_library_demands_no_symbol_version():
    dynamic = subprocess.check_output(
        ["readelf", "-d", paths.LIBRARY], text=True, env=os.environ | {"LANG": "C"}
    )
    assert "VERNEED" not in dynamic and dynamic.count("(NEEDED)") == 1 and "PATH)" not in dynamic
