"""The Debian package and the ways to link SecHeap, all outside the checkout."""

import gzip
import http.client
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import paths

from deploy.systems import run, succeed

QUIET = {"SECHEAP_OPTIONS": "system_log=off:log_path=/dev/null"}
PACKAGE = paths.DIST / "secheap_amd64.deb"
CONSUMER = Path(__file__).with_name("consumer")


@pytest.fixture(scope="module")
def usr(tmp_path_factory):
    root = tmp_path_factory.mktemp("unpacked")
    succeed("dpkg-deb", "--extract", PACKAGE, root)
    return root / "usr"


def assert_stopped(*words):
    result = run(*words, env=QUIET)
    assert (result.returncode, result.stderr[:20]) == (-signal.SIGABRT, "secheap: double-free")


def build_consumer(folder, definition):
    shutil.copytree(CONSUMER, folder / "source")
    flags = "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed"
    succeed("cmake", "-GNinja", "-S", folder / "source", "-B", folder / "build", definition, flags)
    succeed("cmake", "--build", folder / "build")
    assert_stopped(folder / "build/silent")
    succeed(folder / "build/asking")


def test_the_unpacked_package_stops_a_double_free(usr, system):
    assert_stopped(usr / "bin/secheap", "run", "--", system.subject, "bug")


def test_the_package_asks_for_the_glibc_of_ubuntu_22_04_and_needs_no_newer(usr):
    assert "libc6 (>= 2.35)" in succeed("dpkg-deb", "--field", PACKAGE, "Depends")
    needs = succeed("readelf", "--version-info", usr / "bin/secheap", usr / "lib/libsecheap.so")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 35
    assert "GLIBC_ABI_DT_RELR" not in needs  # It came with 2.36.


def test_the_changelog_starts_with_the_packages_version(usr):
    changelog = gzip.decompress((usr / "share/doc/secheap/changelog.gz").read_bytes()).decode()
    version = succeed("dpkg-deb", "--field", PACKAGE, "Version").strip()
    assert changelog.startswith(f"secheap ({version}) ")


@pytest.mark.long
def test_lintian_misses_only_the_maintainers_address():
    succeed(paths.SOURCE / "scripts/setup", "lintian")
    said = succeed("lintian", "--allow-root", "--fail-on", "none", PACKAGE)
    errors = set(re.findall(r"^E: secheap: (\S+)", said, re.MULTILINE))
    assert errors == {"malformed-contact", "bogus-mail-host-in-debian-changelog"}, said


def test_the_man_page_has_every_command(usr):
    page = gzip.decompress((usr / "share/man/man1/secheap.1.gz").read_bytes()).decode()
    commands = re.findall(r"^  ([a-z]+)  ", succeed(usr / "bin/secheap", "--help"), re.MULTILINE)
    assert "run" in commands
    assert [command for command in commands if f".B {command}\n" not in page] == []


def test_pkg_config(usr, tmp_path):
    flags = succeed("pkg-config", "--cflags", "--libs", usr / "lib/pkgconfig/secheap.pc").split()
    succeed(
        "cc", "-Wl,--as-needed", CONSUMER / "silent.c", "-o", tmp_path / "a", *flags, f"-Wl,-rpath,{usr}/lib"
    )
    assert_stopped(tmp_path / "a")


def test_find_package(usr, tmp_path):
    build_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={usr}")


@pytest.mark.long
def test_fetch_content_needs_nothing_but_the_core(tmp_path):
    repository = tmp_path / "repository"
    for folder in ("cmake", "core", "preload"):
        shutil.copytree(paths.SOURCE / folder, repository / folder)
    shutil.copy(paths.SOURCE / "CMakeLists.txt", repository)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Copy"]):
        succeed(*git, *words)
    build_consumer(tmp_path, f"-DSECHEAP_URL={repository.as_uri()}")


def configure_nginx(folder, port, answer):
    temporary = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; worker_processes 2; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; {temporary}
            server {{ listen 127.0.0.1:{port}; return 200 "{answer} $pid"; }}
        }}
    """)


def ask(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/", headers={"Connection": "close"})
    return connection.getresponse().read().decode().split()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_nginx_serves_across_a_reload(usr, system, tmp_path):
    # The port stays bound, so that nothing else takes it, and nginx may share it because it does not listen.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        configure_nginx(tmp_path, port, "old")
        words = ["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        environment = QUIET | {"LD_PRELOAD": usr / "lib/libsecheap.so"}
        with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as nginx:
            try:
                wait_until((tmp_path / "nginx.pid").exists)
                assert {ask(port)[0] for _ in range(200)} == {"old"}
                configure_nginx(tmp_path, port, "new")
                nginx.send_signal(signal.SIGHUP)
                wait_until(lambda: all(ask(port)[0] == "new" for _ in range(50)))
                worker = system.status_of(
                    int(next(pid for age, pid in iter(lambda: ask(port), 0) if age == "new"))
                )
                assert (worker["state"], worker["parent_pid"]) == ("protected", nginx.pid)
                assert worker["frees"] > 0
            finally:
                nginx.send_signal(signal.SIGQUIT)
            assert (nginx.stderr.read(), nginx.wait()) == ("", 0)
