"""The suites: which tests each has, how one is started, and how its output is read."""

import re
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UNPACKED = ROOT / "build/suites"
WINE = ROOT / "scripts/wine"


def windows_path(path: Path) -> str:
    return "Z:" + str(path.resolve()).replace("/", "\\")


class Suite(ABC):
    name: str
    system = "linux"
    programs = UNPACKED
    # A match for each case that failed, and for each number of cases that ran.
    failure: re.Pattern[str]
    count: re.Pattern[str]

    @abstractmethod
    def tests(self) -> list[str]: ...

    @abstractmethod
    def command(self, test: str, launcher: list[str]) -> list[str]:
        """`launcher` is `secheap run … --`, or empty for a plain run."""

    def environment(self) -> dict[str, str]:
        return {}

    def launcher(self, dist: Path, settings: list[str], log: Path) -> list[str]:
        return [str(dist / "linux/bin/secheap"), "run", *settings, "--set", f"log_path={log}", "--"]


class CPython(Suite):
    name = "cpython"
    failure = re.compile(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+ \(\S+\))", re.MULTILINE)
    count = re.compile(r"^Ran (\d+) tests? in ", re.MULTILINE)

    def python(self, launcher: list[str]) -> list[str]:
        return [*launcher, str((UNPACKED / "usr/bin/python3.11").resolve())]

    def tests(self) -> list[str]:
        command = [*self.python([]), "-m", "test", "--list-tests"]
        # Python under Wine needs pipes for its output.
        return subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout.split()

    def command(self, test: str, launcher: list[str]) -> list[str]:
        # No namespace confines a VSOCK socket.
        options = ["--verbose", "--tempdir", ".", "--ignore", "*VSOCK*"]
        return [*self.python(launcher), "-u", "-m", "test", *options, test]

    def environment(self) -> dict[str, str]:
        return {"PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "1"}


class WindowsCPython(CPython):
    name = "cpython-windows"
    system = "windows"
    programs = ROOT / "build/windows-suite"

    def python(self, launcher: list[str]) -> list[str]:
        return [str(WINE), *launcher, str((self.programs / "python.exe").resolve())]

    def environment(self) -> dict[str, str]:
        return super().environment() | {"WINEDLLOVERRIDES": "ucrtbase=n,b"}

    def launcher(self, dist: Path, settings: list[str], log: Path) -> list[str]:
        command = str(dist / "windows/secheap.exe")
        return [command, "run", *settings, "--set", f"log_path={windows_path(log)}", "--"]


class Perl(Suite):
    name = "perl"
    failure = re.compile(r"^not ok (\d+)\b(?!.*# TODO)", re.MULTILINE | re.IGNORECASE)
    count = re.compile(r"^Files=1, Tests=(\d+)", re.MULTILINE)

    def tests(self) -> list[str]:
        # t/porting checks the upkeep of Perl's repository, and the others need Windows or only measure.
        test = re.compile(
            r"^(?!t/(?:porting|win32|benchmark)/)((?:t|lib|ext|dist|cpan)/\S+\.t)\s", re.MULTILINE
        )
        names = test.findall((UNPACKED / "perl/MANIFEST").read_text())
        return sorted(names, key=lambda name: not name.startswith("t/"))

    def command(self, test: str, launcher: list[str]) -> list[str]:
        folder = str((UNPACKED / "perl/t").resolve())
        return ["env", "-C", folder, *launcher, "./perl", "harness", "-v", f"../{test}".removeprefix("../t/")]


class OpenSsh(Suite):
    name = "openssh"
    failure = re.compile(r"^failed: (.+)", re.MULTILINE)
    count = re.compile(r"^(\d+) sessions", re.MULTILINE)

    def tests(self) -> list[str]:
        return ["curve25519-sha256", "sntrup761x25519-sha512@openssh.com", "diffie-hellman-group14-sha256"]

    def command(self, test: str, launcher: list[str]) -> list[str]:
        load = Path(__file__).with_name("sshd_load.py")
        return ["unshare", "--net", "--mount", sys.executable, str(load), str(UNPACKED), test, *launcher]


SUITES = {suite.name: suite for suite in (OpenSsh(), CPython(), WindowsCPython(), Perl())}
