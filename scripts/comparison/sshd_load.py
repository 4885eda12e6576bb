"""Puts load on an OpenSSH server of its own, and checks every session and the server's sandbox.

It must be root, in private network and mount namespaces: it lays its own accounts over the machine's.
"""

import argparse
import os
import random
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ADDRESS = ("127.0.0.1", 2222)
HOME = Path("/run/load")
ROUNDS = 40
CLIENTS = 8
PATIENCE = 300
PAYLOAD = random.Random(1).randbytes(1 << 20)


def lay_out(programs: Path, exchange: str) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"], check=True)
    for folder in (HOME, Path("/run/sshd")):
        folder.mkdir(0o755)
    (HOME / "passwd").write_text(f"root:*:0:0::{HOME}:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
    subprocess.run(["mount", "--bind", HOME / "passwd", "/etc/passwd"], check=True)
    for key, kind in (("host", "rsa"), ("user", "ed25519"), ("stranger", "ecdsa")):
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", HOME / key], check=True)
    (HOME / "known_hosts").write_text("* " + (HOME / "host.pub").read_text())
    (HOME / "payload").write_bytes(PAYLOAD)
    (HOME / "sshd_config").write_text(f"""
        ListenAddress {ADDRESS[0]}:{ADDRESS[1]}
        HostKey {HOME}/host
        AuthorizedKeysFile {HOME}/user.pub
        AuthenticationMethods publickey
        KexAlgorithms {exchange}
        MaxStartups 100
        LoginGraceTime {PATIENCE}
        PidFile none
        LogLevel VERBOSE
        Subsystem sftp {programs}/usr/lib/openssh/sftp-server
    """)
    (HOME / "ssh_config").write_text(f"""
        Host server
        HostName {ADDRESS[0]}
        Port {ADDRESS[1]}
        KexAlgorithms {exchange}
        BatchMode yes
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {HOME}/known_hosts
    """)


def client(*words: str, key: str = "user", sent: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    command = [words[0], "-F", f"{HOME}/ssh_config", "-i", f"{HOME}/{key}", *words[1:]]
    return subprocess.run(command, input=sent, capture_output=True, timeout=PATIENCE, check=False)


def runs_a_command(turn: int) -> bool:
    result = client("ssh", "server", f"echo {turn}; exit 7")
    return (result.returncode, result.stdout, result.stderr) == (7, b"%d\n" % turn, b"")


def echoes_across_new_keys(turn: int) -> bool:
    result = client("ssh", "-oRekeyLimit=512K", *["-C"] * (turn % 2), "server", "cat", sent=PAYLOAD)
    return (result.returncode, result.stdout, result.stderr) == (0, PAYLOAD, b"")


def takes_a_file(turn: int) -> bool:
    result = client("sftp", "-b-", "server", sent=f"put {HOME}/payload copy{turn}\n".encode())
    return result.returncode == 0 and (HOME / f"copy{turn}").read_bytes() == PAYLOAD


def refuses_a_stranger(_turn: int) -> bool:
    return b"Permission denied (publickey)" in client("ssh", "server", "true", key="stranger").stderr


def wait_for(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def sandboxed_maps() -> list[str]:
    """The mappings of each server process under a filter, which holds until its client has logged in."""
    found = subprocess.run(
        ["pgrep", "--uid=65534", "--nslist=net", f"--ns={os.getpid()}"], capture_output=True, text=True
    )
    processes = [Path("/proc", pid) for pid in found.stdout.split()]
    return [(p / "maps").read_text() for p in processes if "Seccomp:\t2" in (p / "status").read_text()]


def sandbox_is_as_expected(protected: bool) -> bool:
    with socket.create_connection(ADDRESS) as connection:
        connection.sendall(b"SSH-2.0-load\r\n")
        return wait_for(lambda: bool(sandboxed_maps())) and ("libsecheap" in sandboxed_maps()[0]) == protected


def apply_load(protected: bool) -> set[str]:
    failures = set() if sandbox_is_as_expected(protected) else {"the sandbox's process"}
    kinds = (runs_a_command, echoes_across_new_keys, takes_a_file, refuses_a_stranger)
    with ThreadPoolExecutor(CLIENTS) as pool:
        sessions = [(kind, pool.submit(kind, turn)) for turn in range(ROUNDS) for kind in kinds]
    print(len(sessions), "sessions")
    return failures | {kind.__name__ for kind, session in sessions if not session.result()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="where OpenSSH's packages are unpacked")
    parser.add_argument("exchange", help="a key exchange algorithm")
    parser.add_argument("launcher", nargs=argparse.REMAINDER, help="what starts the server")
    arguments = parser.parse_args()
    if Path("/proc/self/ns/mnt").samefile(f"/proc/{os.getppid()}/ns/mnt"):
        parser.error("start this through scripts/suites")
    lay_out(arguments.programs, arguments.exchange)
    log = HOME / "log"
    command = [*arguments.launcher, arguments.programs / "usr/sbin/sshd", "-De", "-f", HOME / "sshd_config"]
    with log.open("ab") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            wait_for(lambda: server.poll() is not None or "Server listening" in log.read_text())
            failures = apply_load(bool(arguments.launcher)) if server.poll() is None else {"start"}
        finally:
            server.terminate()
    said = log.read_text(errors="replace")
    # A process that its filter kills after its last answer shows only here.
    failures.update(re.findall(r"child (?:\w+ )+signal \d+|unexpected system call.*", said))
    print(said, *(f"failed: {failure}" for failure in failures), sep="\n")
    return 1 if failures or server.returncode != 0 else 0


if __name__ == "__main__":
    sys.exit(main())
