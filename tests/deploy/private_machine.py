"""A Linux machine to spoil: scripts/private-machine, with the Debian package's files in place."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import paths

from deploy.systems import run

PACKAGE = paths.DIST / "secheap_amd64.deb"
SUBJECT = "/opt/app/subject"
RULES = "/etc/secheap/rules.json"
LIST = "/etc/ld.so.preload"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class Machine:
    def __init__(self, pid):
        assert Path(f"/proc/{pid}/ns/mnt").readlink() != Path("/proc/self/ns/mnt").readlink()
        self.root = Path(f"/proc/{pid}/root")
        spaces = {"mount": "mnt", "ipc": "ipc", "pid": "pid_for_children"}
        self.prefix = ["nsenter", *(f"--{name}=/proc/{pid}/ns/{file}" for name, file in spaces.items())]
        self.prefix += ["env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/srv"]

    def file(self, path):
        return self.root / path.lstrip("/")

    def run(self, *words, **more):
        return run(*self.prefix, *words, **more)

    def succeed(self, *words):
        result = self.run(*words)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def auto(self, *words):
        return self.succeed("secheap", "auto", *words)

    def add(self, path, *settings):
        return self.auto("add", path, "--set", "system_log=off", *settings)

    def health(self):
        return {rule["path"]: rule["health"] for rule in json.loads(self.auto("list", "--json"))["rules"]}

    def copy(self, path, source=None, mode=0o755):
        self.file(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source or paths.program("deploy_subject"), self.file(path))
        self.file(path).chmod(mode)
        return path

    def protects(self, *words):
        """Whether SecHeap stops the subject's double free. A correct run must be silent either way."""
        words = words or [SUBJECT]
        fine = self.run(*words)
        assert (fine.returncode, fine.stdout, fine.stderr) == (0, "done\n", "")
        return "secheap: double-free" in self.run(*words, "bug").stderr

    @contextmanager
    def status_of(self, *words, asker=()):
        """Gives a function that asks `status --all` about a running `subject obey`."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*self.prefix, *words, "obey"], text=True, **pipes) as process:
            pid = int(process.stdout.readline())

            def ask():
                listed = json.loads(self.succeed(*asker, "secheap", "status", "--all", "--json"))
                [entry] = [entry for entry in listed if entry["pid"] == pid]
                return entry

            yield ask


@contextmanager
def private_machine(unpack=True):
    words = [paths.SOURCE / "scripts/private-machine", "sh", "-c", "echo ready; cat"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            assert holder.wait() == 77
            pytest.skip("needs root and a mount namespace")
        machine = Machine(holder.pid)
        os.umask(0o022)
        if unpack:
            machine.succeed("dpkg-deb", "--extract", PACKAGE, "/")
        machine.copy(SUBJECT)
        yield machine
