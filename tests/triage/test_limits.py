"""Odd logs cost no more than their size. The limits on memory and processor time are far above the need."""

import json
import resource
import subprocess

import pytest
from support import paths

from triage.hosting import PROGRAM
from triage.logs import event, lines

LOGS = {
    "one wide image": lambda: lines(
        event(image="x" * 60000), *(event(signature=f"{n:016x}") for n in range(40000))
    ),
    "tiny events": lambda: '{"format":1}\n' * 1000000,
    "many keys": lambda: (
        (json.dumps({"format": 1} | {f"{n:x}": 0 for n in range(7000)}, separators=",:") + "\n") * 1000
    ),
    "empty frames": lambda: ('{"format":1,"frames":[' + ",".join(["{}"] * 21000) + "]}\n") * 1000,
    "many build ids": lambda: lines(
        *(
            event(frames=[{"module": str(PROGRAM), "offset": "0x1", "build_id": f"{n:040x}"}])
            for n in range(20000)
        )
    ),
}


def confine():
    resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.long
def test_every_reader_gets_through(log, name):
    log.write_text(LOGS[name]())
    for words in (["events"], ["events", "--json"], ["events", "--summary"], ["symbolize"]):
        result = subprocess.run(
            [paths.COMMAND, *words, log],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=confine,
        )
        if words == ["symbolize"]:
            assert result.returncode == 1 and "no frame" in result.stderr and len(result.stderr) < 10000
        else:
            assert (result.returncode, result.stderr) == (0, "")
    log.unlink()


def test_a_summary_refuses_an_endless_line():
    result = subprocess.run(
        [paths.COMMAND, "events", "--summary", "/dev/zero"], capture_output=True, preexec_fn=confine
    )
    assert result.returncode == 1 and b"no line within 64 MiB" in result.stderr
