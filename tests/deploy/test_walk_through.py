"""Runs each command of docs/deployment.md, and sees after each section what two bugs then do."""

import re
import shutil
import subprocess

import pytest
from support import paths
from triage.hosting import PLUGIN, PROGRAM, TARGET

from deploy import machine
from deploy.machine import WINDOWS
from deploy.private_machine import PACKAGE, private_machine
from deploy.systems import run

pytestmark = pytest.mark.long

BUGS = ["plugin", "overflow", "46", "own", "overflow", "46"]
CARRIES_ON, STOPPED = "carries on: ", "is stopped"
TOLERATED = CARRIES_ON + "the bug is tolerated"
# For each section: what its commands print, and how the reports end afterwards.
EXPECTED = [
    ("", []),
    ("added: ", [CARRIES_ON + "audit mode"] * 2),
    ("overflow@plugin.", [CARRIES_ON + "audit mode"] * 2),
    ("tolerate=", [TOLERATED, CARRIES_ON + "rehearsal"]),
    ("The rules are as the file has them.", [TOLERATED, STOPPED]),
    ("", []),
    ("", [TOLERATED, STOPPED]),
    ("removed: ", []),
]


def walk(language, give_commands, use_program):
    text = (paths.SOURCE / "docs/deployment.md").read_text()
    sections = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    for commands, (printed, endings) in zip(sections, EXPECTED, strict=True):
        assert printed in give_commands(commands), commands
        assert re.findall(r"^  process \d+ \(.*\) (.*)", use_program().stderr, re.MULTILINE) == endings


@pytest.mark.skipif(TARGET != "linux", reason="the other system's")
def test_on_linux():
    with private_machine(unpack=False) as linux:
        linux.copy("/opt/work/secheap_amd64.deb", PACKAGE)
        start = linux.copy("/opt/viewer/viewer", PROGRAM), linux.copy("/opt/viewer/plugin.so", PLUGIN)
        linux.file("/etc/apt/apt.conf.d/yes").write_text('APT::Get::Assume-Yes "true";')
        preamble = 'sudo() { "$@"; }; cd /opt/work; export PATH=$PATH:/sbin:/bin\n'
        walk(
            "sh",
            lambda commands: linux.succeed("bash", "-e", "-o", "pipefail", "-c", preamble + commands),
            lambda: linux.run("SECHEAP_OPTIONS=system_log=off", *start, *BUGS),
        )
        assert not linux.file("/usr/bin/secheap").exists()


@pytest.mark.skipif(TARGET != "win64", reason="the other system's")
def test_under_wine():
    folder = machine.DRIVE / "Program Files/Viewer"
    folder.mkdir(exist_ok=True)
    shutil.copy(paths.DIST / "SecHeap-x64.msi", folder)
    program, plugin = shutil.copy(PROGRAM, folder / "viewer.exe"), shutil.copy(PLUGIN, folder / "plugin.dll")
    shell = [*machine.ELEVATED, WINDOWS.path(machine.DRIVE / "windows/system32/cmd.exe"), "/c", "step.bat"]
    prompt = []

    def give_commands(commands):
        lines = commands.splitlines()
        checked = [part for line in lines for part in (line, "if errorlevel 1 exit 1")]
        (folder / "step.bat").write_text("\n".join(["@echo off", *prompt, *checked, ""]), newline="\r\n")
        prompt.extend(line for line in lines if line.startswith("set "))
        # No pipe: what msiexec starts in Wine would hold it open.
        with (folder / "printed.txt").open("w+") as printed:
            code = subprocess.call(shell, cwd=folder, stdout=printed, stderr=printed, timeout=120)
        assert code == 0, (folder / "printed.txt").read_text()
        return (folder / "printed.txt").read_text()

    def use_program():
        has_rule = machine.export(rf"{machine.IFEO}\viewer.exe") != {}
        start = [*machine.debugger_of(program), "viewer"] if has_rule else [machine.on_c(program)]
        return run(paths.WINE, *start, machine.on_c(plugin), *BUGS)

    machine.reset()
    try:
        walk("bat", give_commands, use_program)
        assert not (machine.INSTALLED / "secheap.exe").exists()
    finally:
        shutil.rmtree(folder)
        machine.reset()
