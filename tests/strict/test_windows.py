"""The strict profile under Wine: aliases in 64 bits, a fallback in 32."""

import os

import pytest
from strict.running import FALLBACK, capture
from support import paths

TARGET = os.environ.get("SECHEAP_TEST_TARGET", "win64")
BLOCKS = paths.program("strict_blocks", TARGET)

in_64_bits = pytest.mark.skipif(TARGET != "win64", reason="aliases need 64 bits")


@pytest.fixture
def run(tmp_path):
    def run_under_wine(*command, options=()):
        settings = [
            f"--set={option}" for option in ("system_log=off", f"log_path=Z:{tmp_path}/log", *options)
        ]
        launcher = [paths.WINE, paths.WINDOWS_COMMAND, "run", "--profile", "strict", *settings, "--"]
        return capture([*launcher, f"Z:{command[0]}", *command[1:]], os.environ | {"PYTHONMALLOC": "malloc"})

    return run_under_wine


@pytest.mark.skipif(TARGET != "win32", reason="only 32 bits fall back")
def test_32_bits_fall_back_to_balanced(run):
    outcome = run(BLOCKS, "free-twice", 64)
    assert outcome.err.count(FALLBACK) == 1 and "32-bit" in outcome.err
    assert outcome.is_stopped("double-free")


@in_64_bits
@pytest.mark.parametrize(
    ("use", "size", "later", "kind"),
    [
        ("read", 64, 20_000, "use-after-free"),
        ("write", 3000, 1000, "use-after-free"),
        ("read", 500_000, 2000, "use-after-free"),
        ("write", 5_000_000, 2500, "use-after-free"),
        ("run-up", 3000, 1, "overflow"),  # Private pages, so that it spares the runtime's small blocks.
    ],
)
def test_a_misuse_faults(run, use, size, later, kind):
    outcome = run(BLOCKS, use, size, later)
    assert outcome.is_stopped(kind, "access")
    assert FALLBACK not in outcome.err


@in_64_bits
def test_audit_mode_goes_on(run):
    outcome = run(BLOCKS, "go-on", 64, 10, options=["on_violation=log"])
    assert (outcome.code, set(outcome.kinds())) == (0, {"use-after-free"})


@in_64_bits
def test_python_does_not_fall_back(run):
    script = "import json, re; print(len(json.loads(json.dumps([re.escape(str(n)) for n in range(2000)]))))"
    assert run(paths.WINDOWS_PROGRAMS / "python.exe", "-c", script).is_quiet("2000\n")
