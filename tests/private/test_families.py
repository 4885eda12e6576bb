"""The real jemalloc, tcmalloc and mimalloc."""

import socket
import subprocess
import time

import pytest
from deploy.systems import run
from support import paths

from private.mixing import FUNCTIONS
from private.using import DEBIAN, HINT, REPLACE, SYSTEM, User

each_family = pytest.mark.parametrize("family", DEBIAN)


def user_of(family, tmp_path):
    return User(DEBIAN[family], tmp_path / "log")


@each_family
def test_correct_use_is_served(family, tmp_path):
    user = user_of(family, tmp_path)
    status = user.status_after(family)
    assert (status["state"], status["hint"], status["note"]) == ("protected", None, None)
    assert status["allocations"] > 2000 and status["violations"] == 0
    status = user.status_after(family, settings=())
    assert (status["state"], status["reason"], status["hint"]) == ("partial", "private-allocator", HINT)
    assert status["allocations"] < 1000


@each_family
@pytest.mark.parametrize("kind", ["overflow", "double-free"])
def test_a_misuse_is_stopped_only_with_replace(family, kind, tmp_path):
    user = user_of(family, tmp_path)
    user.is_stopped(kind, kind, *FUNCTIONS[family][:2])
    user.succeeds(kind, *FUNCTIONS[family][:2], settings=())


def test_a_program_that_picks_its_heap_gets_it(tmp_path):
    status = user_of("mimalloc", tmp_path).status_after("pick-a-heap")
    assert status["state"] == "partial" and "picks its own heaps" in status["note"]


def test_an_unknown_version_is_left_alone(tmp_path):
    names = ["malloc", "calloc", "realloc", "free", "zalloc", "usable_size"]
    source = "".join(f"long mi_{name}(void) {{ return {n}; }}\n" for n, name in enumerate(names))
    source += "int mi_version(void) { return 912; }\n"
    library = tmp_path / "libfuture.so"
    assert run("gcc", "-shared", "-xc", "-", "-o", library, input=source).returncode == 0
    result = run(*User(library, tmp_path / "log").words(REPLACE), "obey")
    assert result.returncode == 0 and "its version, 9.1, is not among" in result.stderr


def test_a_system_that_forbids_new_code_leaves_it_alone(tmp_path):
    forbid = (
        "import ctypes, os, sys; assert ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0; "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    result = run("python3", "-c", forbid, *user_of("jemalloc", tmp_path).words(REPLACE), "jemalloc")
    if "AssertionError" in result.stderr:
        pytest.skip("the kernel has no PR_SET_MDWE")
    assert result.stdout == "done\n" and "the system forbids changing code" in result.stderr


def redis_answers(folder, launcher):
    """What a server says to a series of commands, and its status after them."""
    path = folder / "socket"
    words = ["redis-server", "--port", "0", "--unixsocket", path, "--save", "", "--dir", folder]
    orders = [
        f"RPUSH list {'x' * (n % 300)}{n}\r\nHSET h{n % 50} f{n} {n}\r\nAPPEND s {n}\r\n" for n in range(3000)
    ]
    orders += ["DEBUG RELOAD\r\nDEBUG DIGEST\r\nBGSAVE\r\nECHO end\r\n"]
    with subprocess.Popen(
        [*launcher, *words, "--enable-debug-command", "yes"], stdout=subprocess.DEVNULL
    ) as server:
        try:
            with socket.socket(socket.AF_UNIX) as client:
                while client.connect_ex(str(path)) != 0:
                    assert server.poll() is None
                    time.sleep(0.02)
                client.sendall("".join(orders).encode())
                said = b""
                while not said.endswith(b"end\r\n"):
                    part = client.recv(1 << 16)
                    assert part
                    said += part
            return said, SYSTEM.status_of(server.pid)
        finally:
            server.terminate()


def test_redis_gives_the_same_answers(tmp_path):
    (tmp_path / "plain").mkdir()
    plain, _ = redis_answers(tmp_path / "plain", [])
    said, status = redis_answers(tmp_path, [paths.COMMAND, "run", *REPLACE, "--set", "system_log=off", "--"])
    assert said == plain and b"ERR" not in said
    assert (status["state"], status["violations"]) == ("protected", 0) and status["allocations"] > 20000
