"""Runs programs under the strict profile."""

import os
import re
import subprocess
from dataclasses import dataclass

import pytest
from support import paths

each_method = pytest.mark.parametrize("method", ["guard_method=auto", "guard_method=mprotect"])
FALLBACK = "secheap: warning: fallback to the balanced profile"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def is_quiet(self, out: str = "done\n") -> bool:
        return (self.code, self.out, self.err) == (0, out, "")

    def kinds(self) -> list[str]:
        return re.findall(r"^secheap: ([a-z-]+) at ", self.err, re.MULTILINE)

    def is_stopped(self, kind: str, noticed: str = "") -> bool:
        return self.code != 0 and self.kinds() == [kind] and f"noticed at {noticed}" in self.err


def capture(command: list[object], environment: dict[str, str]) -> Outcome:
    words = [str(word) for word in command]
    result = subprocess.run(words, env=environment, capture_output=True, text=True, input="", timeout=150)
    return Outcome(result.returncode, result.stdout, result.stderr)


def environment_for(options: str) -> dict[str, str]:
    return os.environ | {
        "LD_PRELOAD": str(paths.LIBRARY),
        "PYTHONMALLOC": "malloc",
        "SECHEAP_OPTIONS": f"profile=strict:system_log=off:log_path=/dev/null:{options}",
    }


def run(*command: object, options: str = "") -> Outcome:
    return capture(list(command), environment_for(options))


def has_light_guards() -> bool:
    """Linux has them for shared memory from 6.15 on."""
    return tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2]) >= (6, 15)


needs_light_guards = pytest.mark.skipif(not has_light_guards(), reason="the kernel is older than 6.15")
