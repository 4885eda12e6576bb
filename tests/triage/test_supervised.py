"""`run --error-exitcode` and `run --debug`, under which the command waits for the program."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from deploy.systems import read_events, run
from support import paths

from triage.hosting import PLUGIN, PROGRAM, TARGET

GATE = ("--error-exitcode", "42")
BUG = "own double-free 40"
HOST = shlex.join(map(str, (PROGRAM, PLUGIN)))
on_linux = pytest.mark.skipif(TARGET != "linux", reason="needs Linux")
as_root = pytest.mark.skipif(TARGET != "linux" or os.geteuid() != 0, reason="needs root on Linux")


def under_run(system, log, *settings):
    return system.protected(log, *settings)[:-1]


@pytest.fixture
def script(system, log):
    """Runs commands in the system's shell. Each is a list of words."""

    def run_script(*commands, settings=GATE):
        if system.is_linux:
            words = ["sh", "-c", "; ".join(shlex.join(command) for command in commands)]
        else:
            batch = log.with_name("script.cmd")
            batch.write_text("".join(f"@{subprocess.list2cmdline(command)}\r\n" for command in commands))
            words = ["cmd", "/c", system.path(batch)]
        return run(*under_run(system, log, *settings), *words)

    return run_script


@pytest.fixture
def buggy(system):
    return [system.path(PROGRAM), system.path(PLUGIN), *BUG.split()]


@pytest.mark.parametrize(
    "stage", ["--enforce", "--audit", "--rehearse", "--tolerate=double-free@triage_host*"]
)
def test_a_violation_gives_the_code_in_each_stage_and_is_still_logged(host, stage):
    outcome = host(BUG, *GATE, stage)
    assert (outcome.code, len(outcome.events), outcome.errors.count("secheap: ")) == (42, 1, 1)


def test_the_programs_own_code_stays(host, script):
    assert host("", *GATE).ran_on
    assert script(["exit", "7"]).returncode == 7


def test_a_stopped_worker_counts_although_its_parent_succeeds(script, buggy):
    assert script(buggy, ["exit", "0"], settings=()).returncode == 0
    assert script(["cd", ".."], buggy, ["exit", "0"]).returncode == 42


def test_a_descendant_cannot_lose_its_supervisor(system, script, buggy):
    if system.is_linux:
        own_options = "SECHEAP_OPTIONS=system_log=off:log_path=/dev/null"
        commands = [["env", "-i", f"LD_PRELOAD={paths.LIBRARY}", own_options, *buggy]]
    else:
        commands = [["set", "SECHEAP_SUPERVISORS="], buggy]
    assert script(*commands, ["exit", "0"]).returncode == 42


@pytest.mark.parametrize("inner", [(), ("--error-exitcode", "9")])
def test_a_run_within_a_run_counts_for_both(system, log, script, buggy, inner):
    command, *words = under_run(system, log, *inner)[len(system.launcher) :]
    assert script([system.path(command), *words, *buggy], ["exit", "0"]).returncode == 42


def test_runs_at_the_same_time_are_apart(system, log, host):
    waiting = [*system.protected(log, *GATE), "obey"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert host(BUG, *GATE).code == 42
        other.communicate()
    assert other.returncode == 0


@pytest.mark.parametrize("code", ["0", "-1", "1x", "", "99999999999"])
def test_a_bad_code_is_refused(host, code):
    outcome = host("", "--error-exitcode", code)
    assert (outcome.code, outcome.output) == (125, [])


def test_a_missing_program_has_its_usual_code(system, log):
    result = run(*under_run(system, log, *GATE, "--debug"), "no-such-program")
    assert (result.returncode, result.stderr.count("secheap: ")) == (127, 1)


@on_linux
def test_a_forked_child_counts(host):
    assert host(f"fork - 0 {BUG}", *GATE).code == 42


@as_root
def test_another_user_counts(script):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        library, *program = (shutil.copy(file, folder) for file in (paths.LIBRARY, PROGRAM, PLUGIN))
        as_nobody = ["env", f"LD_PRELOAD={library}", "setpriv", "--reuid=65534", "--clear-groups"]
        assert script([*as_nobody, *program, *BUG.split()], ["exit", "0"]).returncode == 42


@on_linux
def test_a_process_that_can_open_no_file_counts(script):
    code = """import ctypes, resource
c = ctypes.CDLL(None)
resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
c.free(c.free)"""
    assert script([sys.executable, "-c", code], ["exit", "0"]).returncode == 42


@on_linux
def test_nothing_is_left_behind(system, log):
    inbox = run(*under_run(system, log, *GATE), "printenv", "SECHEAP_SUPERVISORS").stdout.strip()
    assert not Path(inbox).parent.exists()


# Prints each real-time signal that it gets. Those are queued, so a second delivery cannot hide.
LISTENER = """import os, signal
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while True: print(signal.sigwait(wanted) - signal.SIGRTMIN, flush=True)"""


@pytest.fixture
def listener(system, log):
    words = [*under_run(system, log, *GATE), sys.executable, "-c", LISTENER]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        process.stdout.readline()
        yield process
        process.terminate()


@on_linux
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(listener, send):
    send(listener.pid, signal.SIGRTMIN)
    listener.send_signal(signal.SIGRTMIN + 1)
    assert [listener.stdout.readline() for _ in range(2)] == ["0\n", "1\n"]


@on_linux
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_command_ends_by_the_programs_signal(listener, number):
    listener.send_signal(number)
    assert (listener.stdout.read(), listener.wait()) == ("", -number)


@on_linux
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_command_stops_and_continues_with_the_program(listener, send):
    send(listener.pid, signal.SIGTSTP)
    assert os.waitid(os.P_PID, listener.pid, os.WSTOPPED).si_status == signal.SIGTSTP
    send(listener.pid, signal.SIGCONT)
    listener.send_signal(signal.SIGRTMIN)
    assert listener.stdout.readline() == "0\n"


@on_linux
def test_a_stream_ends_when_the_program_closes_it(system, log):
    words = [*under_run(system, log, *GATE, "--debug"), "sh", "-c", "exec >&-; read line; exit $line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == b""
        process.stdin.write(b"5\n")
    assert process.returncode == 5


@on_linux
def test_debug_prints_three_stacks_with_lines_once(host):
    outcome = host("own read-freed 40", "--debug")
    assert (outcome.code, outcome.output) == (-signal.SIGABRT, [])
    assert outcome.actions == [("blocked", "use-after-free")]
    assert outcome.errors.count("secheap: use-after-free") == 1
    stacks = re.split(r"  (?:allocated|freed) at\n", outcome.errors)
    for stack, function in zip(stacks, ["commit", "make", "freed"], strict=True):
        assert re.search(rf" in .*{function}.* at .*bugs\.h:\d+", stack), outcome.errors


def test_debug_refuses_the_systems_heap(host):
    assert host("", "--debug", "--profile", "compat").code == 125


def test_debug_goes_with_an_audit_and_a_code(host):
    outcome = host(f"{BUG} plugin write-freed 40", "--debug", "--audit", *GATE)
    assert (outcome.code, outcome.output) == (42, ["done"])
    assert re.findall(r"^secheap: (\S+) at", outcome.errors, re.M) == ["double-free", "use-after-free"]


@on_linux
def test_a_process_that_outlives_debug_prints_its_own_report(system, log):
    # The subshell waits for the end of standard input, which comes after `run` has ended.
    code = f"exec 3<&0; (read line <&3; {HOST} {BUG}) &"
    words = [*under_run(system, log, "--debug"), "sh", "-c", code]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.wait() == 0
        errors = process.communicate()[1]
    assert errors.count("secheap: double-free") == 1
    assert "misses a violation" in errors
    assert len(read_events(log.read_text())) == 1
