import os
import subprocess

from support import paths

AWKWARD = [
    "",
    "a b",
    '"',
    'say "hi"',
    "ends\\",
    "a b\\\\",
    '\\"',
    "*",
    "日本語 é 😀",
    "--",
    "--help",
    "[a,b]",
    "%PATH%",
    "$0",
]
# The exit code of the probe's step `give-back` when no other process holds anything of its.
ALL_GIVEN_BACK = 64


def run(*words, env=None, **options):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SECHEAP_OPTIONS", "LD_PRELOAD"))}
    options.setdefault("input", "")
    return subprocess.run(
        list(map(str, words)),
        env=environment | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **options,
    )


def assert_one_line(result, code, *phrases):
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    assert result.stderr.startswith("secheap: ")
    assert result.stderr.count("\n") == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


PROBE = {bits: windows_path(paths.program("launch_probe", f"win{bits}")) for bits in (32, 64)}


def wine(*words, **options):
    return run(paths.WINE, *words, **options)


def secheap_exe(*words, **options):
    return wine(paths.WINDOWS_COMMAND, *words, **options)


def secheap_exe_seeing(policy, *words, command=paths.WINDOWS_COMMAND, debugger=None, env=None):
    """Runs the command such that every process seems to have that mitigation policy."""
    seen = {"PROBE_POLICY": policy} | (env or {}) | ({"PROBE_DEBUGGER": debugger} if debugger else {})
    return wine(PROBE[64], "spawn", "with-fake-policy", windows_path(command), *words, env=seen)
