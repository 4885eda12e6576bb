"""Which logs `secheap events` finds by itself."""

import gzip
import os

import pytest
from deploy.systems import read_events, run, succeed
from support import paths

from triage.logs import event, lines


def write(file, pid):
    file.parent.mkdir(parents=True, exist_ok=True)
    text = lines(event(pid=pid)).encode()
    file.write_bytes(gzip.compress(text) if file.suffix == ".gz" else text)


def test_rotated_parts_are_found(log):
    for pid, suffix in enumerate(["", ".1", ".2.gz", "-20260301.gz", ".bak"]):
        write(log.with_name(log.name + suffix), pid)
    found = succeed(paths.COMMAND, "events", "--json", env={"SECHEAP_OPTIONS": f"log_path={log}"})
    assert sorted(each["pid"] for each in read_events(found)) == [0, 1, 2, 3]


@pytest.mark.skipif(
    os.geteuid() != 0 or run("unshare", "-m", "true").returncode != 0, reason="needs a mount namespace"
)
def test_root_sees_every_accounts_log_once(tmp_path):
    in_home = ".local/state/secheap/events.jsonl"
    for pid, file in enumerate(
        [f"home/ann/{in_home}", f"srv/{in_home}.1", "var/tmp/secheap-33/events.jsonl"]
    ):
        write(tmp_path / file, pid)
    (tmp_path / "var/tmp/secheap-34").mkdir()
    os.mkfifo(tmp_path / "var/tmp/secheap-34/events.jsonl")
    (tmp_path / "passwd").write_text(
        f"ann:x:1000:1000::/home/ann:/bin/sh\ndb:x:101:101::{tmp_path}/srv:/bin/sh\n"
    )
    script = (
        'cp "$0" . && mount --bind passwd /etc/passwd && mount --bind home /home && mount --bind var /var'
    )
    words = ["unshare", "-m", "sh", "-c", script + " && ./secheap events --json", paths.COMMAND]
    found = succeed(*words, cwd=tmp_path, env={"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)})
    assert sorted(each["pid"] for each in read_events(found)) == [0, 1, 2]
