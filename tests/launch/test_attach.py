import json
import shutil
import sys

import pytest
from support import paths

from launch.common import PROBE, assert_one_line, run, secheap_exe, secheap_exe_seeing, wine
from scripts.attach_soak import Probe

ADVICE = "SecHeap enables no privilege, so attach from the process's own account, or give it a rule"
both = pytest.mark.parametrize("bits", [32, 64])


def probe(bits):
    return Probe(paths.program("launch_probe", f"win{bits}"))


@both
def test_old_and_new_blocks_and_children_are_protected(bits):
    with probe(bits) as target:
        target.take("keep")
        result = secheap_exe("attach", target.pid, "--audit")
        line = f"{target.pid} launch_probe.exe: attached, with the profile balanced\n"
        assert (result.returncode, result.stdout, result.stderr) == (0, line, "")

        again = secheap_exe("attach", target.pid, "--profile", "compat")
        assert (again.returncode, again.stdout) == (
            0,
            f"{target.pid} launch_probe.exe: already auditing, with the profile balanced; nothing changed\n",
        )
        (entry,) = (
            each for each in json.loads(secheap_exe("status", "--json").stdout) if each["pid"] == target.pid
        )
        assert (entry["profile"], entry["state"], entry["reason"]) == ("balanced", "partial", "late-attach")

        assert target.take("double-free-kept", "overflow") == ["survived"] * 2
        assert target.take("spawn", "wide", PROBE[96 - bits], "show") == [f"{96 - bits} hooked"]
        code, errors = target.finish()
    assert (code, errors.count("secheap: double-free"), errors.count("secheap: overflow")) == (0, 1, 1)


@both
def test_a_missing_dll_is_named_and_an_enforcing_process_is_called_protected(tmp_path, bits):
    command = shutil.copytree(paths.DIST / "windows", tmp_path / "copy") / "secheap.exe"
    command.with_name(f"secheap{bits}.dll").unlink()
    with probe(bits) as target:
        assert_one_line(wine(command, "attach", target.pid), 1, f"secheap{bits}.dll", "missing")
        secheap_exe("attach", target.pid)
        assert "already protected, with" in secheap_exe("attach", target.pid, "--audit").stdout


def test_a_name_stands_for_all_its_processes(tmp_path):
    programs = {bits: tmp_path / str(bits) / "Näme 日本.exe" for bits in (32, 64)}
    for bits, program in programs.items():
        program.parent.mkdir()
        shutil.copy(paths.program("launch_probe", f"win{bits}"), program)
    with Probe(programs[32]) as first, Probe(programs[64]) as second, Probe(programs[64]) as closed:
        by_path = secheap_exe("attach", programs[32])
        assert (by_path.returncode, by_path.stdout.split()[0], by_path.stdout.count("\n")) == (
            0,
            str(first.pid),
            1,
        )
        closed.take("deny-access")
        result = secheap_exe("attach", "NÄME 日本")
        assert (result.returncode, result.stdout.count("\n")) == (3, 2)
        assert (
            result.stderr == f"secheap: {closed.pid} Näme 日本.exe: not attached: access denied: {ADVICE}\n"
        )
        assert [each.take("show") for each in (first, second, closed)] == [
            ["32 hooked"],
            ["64 hooked"],
            ["64 plain"],
        ]


@pytest.mark.parametrize("wanted", ["no-such.exe", "999999", "4294967328", ""])
def test_no_such_process(wanted):
    assert_one_line(secheap_exe("attach", wanted), 1, "no such process")


def test_refusals_leave_the_process_as_it_was():
    with probe(64) as target:
        assert_one_line(secheap_exe("attach", target.pid, "--set", "nope=1"), 2, "nope")
        assert_one_line(secheap_exe_seeing("store", "attach", target.pid), 1, "signature policy")
        assert_one_line(secheap_exe_seeing("dynamic-code", "attach", target.pid), 1, "dynamic code policy")
        target.take("deny-access")
        assert_one_line(secheap_exe("attach", target.pid), 1, "access denied")
        assert target.take("show") == ["64 plain"]
        assert target.finish() == (0, "")


@both
def test_a_process_that_exits_meanwhile(bits):
    with probe(bits) as target:
        target.take("exit-on-next-dll")
        assert_one_line(secheap_exe("attach", target.pid), 1, "it exited")


@pytest.mark.long
def test_an_attach_that_timed_out_does_not_happen_later():
    with probe(32) as target:
        target.take("hold-loader-lock")
        assert_one_line(secheap_exe("attach", target.pid), 1, "in time")
        assert target.take("release-loader-lock", "show") == ["32 plain"]
        assert secheap_exe("attach", target.pid).returncode == 0
        assert target.take("show") == ["32 hooked"]


def test_a_few_attaches_amid_allocating_threads():
    result = run(sys.executable, paths.SOURCE / "scripts/attach_soak.py", "--count", "4")
    assert result.returncode == 0, result.stdout + result.stderr
