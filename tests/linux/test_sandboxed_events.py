"""A sandboxed service's events arrive, or `status` says that they cannot."""

import json
import subprocess

import pytest
from deploy.private_machine import AS_NOBODY, private_machine
from support import paths

READ_ONLY = "mount -o remount,bind,ro /var; mount -o remount,bind,ro /srv"
PRIVATE_TMP = "mount -t tmpfs none /var/tmp"


def in_namespace(mounts):
    return ["unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "-"]


@pytest.fixture
def machine():
    with private_machine() as machine:
        machine.copy("/opt/service", paths.program("linux_hazards"))
        machine.succeed("rm", "-rf", "/var/tmp/secheap-65534", "/var/log/secheap")  # Those of other tests.
        yield machine


def observe(machine, sandbox, step):
    """The note of `status` before and after a violation, and whether `events` then has it."""
    variables = [
        "env",
        "LD_PRELOAD=/usr/lib/libsecheap.so",
        "SECHEAP_OPTIONS=on_violation=log:system_log=off",
    ]
    words = [*machine.prefix, *sandbox, *variables, "/opt/service", "serve", *step]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    notes = []
    with subprocess.Popen(words, bufsize=0, **pipes) as service:
        for _ in range(2):
            assert service.stdout.readline() == b"waiting\n"
            [row] = json.loads(machine.succeed("secheap", "status", "--json"))
            notes.append(row["note"])
            assert row["note"] is None or row["note"] in machine.succeed("secheap", "status")
            arrived = "/opt/service" in machine.run("secheap", "events", "--json").stdout
            service.stdin.write(b"\n")
    return *notes, arrived


@pytest.mark.parametrize(
    ("sandbox", "step"),
    [
        ([], []),
        ([], ["setuid"]),
        (AS_NOBODY, []),
        (in_namespace("mount -o remount,bind,ro /srv"), []),
        (in_namespace(PRIVATE_TMP), []),
    ],
)
def test_where_the_events_arrive_status_has_no_note(machine, sandbox, step):
    assert observe(machine, sandbox, step) == (None, None, True)


@pytest.mark.parametrize(
    ("sandbox", "step", "said"),
    [
        (in_namespace(READ_ONLY), [], "cannot be written"),
        (in_namespace(READ_ONLY) + AS_NOBODY, [], "cannot be written"),
        (in_namespace(PRIVATE_TMP) + AS_NOBODY, [], "/root/var/tmp/secheap-65534/events.jsonl"),
        (in_namespace("mount -t tmpfs -o mode=755 none /srv"), [], "/root/srv/.local/state"),
        (["sh", "-c", 'chmod 755 /var/tmp; exec "$@"', "-"], ["setuid"], "cannot be written"),
        ([], ["chroot", "/opt/app"], "cannot reach"),
        ([], ["filter"], "cannot be written"),
    ],
)
def test_status_says_beforehand_that_they_cannot(machine, sandbox, step, said):
    before, after, arrived = observe(machine, sandbox, step)
    assert said in before and said in after and not arrived


def test_status_says_so_once_one_is_lost_for_a_cause_that_it_cannot_see(machine):
    before, after, arrived = observe(machine, ["prlimit", "--fsize=0"], [])
    assert before is None and "cannot be written" in after and not arrived
