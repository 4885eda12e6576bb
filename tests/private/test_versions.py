"""Each version of an allocator that docs/allocators.md names, and some that it does not."""

import re
import subprocess

import pytest
from deploy.systems import run
from support import paths

from private.mixing import FUNCTIONS, Builder, status_of
from private.using import DEBIAN, HINT, REPLACE, SYSTEM, User

pytestmark = pytest.mark.long

FOLDER = paths.BUILD / "allocators"
NEWER_DEBIAN = FOLDER / "debian/usr/lib/x86_64-linux-gnu"
SERVED = {
    ("jemalloc", "4.5"): FOLDER / "jemalloc-4.5.0/lib/libjemalloc.so.2",
    ("jemalloc", "5.0"): FOLDER / "jemalloc-5.0.1/lib/libjemalloc.so.2",
    ("jemalloc", "5.1"): FOLDER / "jemalloc-5.1.0/lib/libjemalloc.so.2",
    ("jemalloc", "5.2"): FOLDER / "libjemalloc-5.2.1/lib/libjemalloc.so.2",
    ("jemalloc", "5.3"): FOLDER / "libjemalloc-5.3.1/lib/libjemalloc.so.2",
    ("tcmalloc", "2.7"): FOLDER / "gperftools-2.7/lib/libtcmalloc_minimal.so.4",
    ("tcmalloc", "2.9"): FOLDER / "gperftools-2.9.1/lib/libtcmalloc.so.4",
    ("tcmalloc", "2.10"): DEBIAN["tcmalloc"],
    ("tcmalloc", "2.16"): NEWER_DEBIAN / "libtcmalloc_minimal.so.4",
    ("tcmalloc", "2.17"): FOLDER / "gperftools-2.17.2/lib/libtcmalloc_minimal.so.4",
    ("tcmalloc", "2.18"): FOLDER / "gperftools-2.18.1/lib/libtcmalloc.so.4",
    ("mimalloc", "2.0"): DEBIAN["mimalloc"],
    ("mimalloc", "3.0"): NEWER_DEBIAN / "libmimalloc.so.3",
    ("mimalloc", "3.1"): FOLDER / "mimalloc-3.1.5/lib/libmimalloc.so.3",
}
KEPT = {
    ("jemalloc", "4.4"): FOLDER / "jemalloc-4.4.0/lib/libjemalloc.so.2",
    ("mimalloc", "3.2"): FOLDER / "mimalloc-3.2.8/lib/libmimalloc.so.3",
    ("mimalloc", "3.4"): FOLDER / "mimalloc-3.4.1/lib/libmimalloc.so.3",
}


@pytest.fixture(scope="module", autouse=True)
def installed():
    subprocess.run([paths.SOURCE / "scripts/setup", "allocators"], check=True)


def test_the_page_names_these_versions():
    page = (paths.SOURCE / "docs/allocators.md").read_text()
    rows = re.findall(r"^\|[^|]*?(\w+alloc)[^|]*\| (\d[^|]*)\|", page, re.MULTILINE)
    assert {(family, one) for family, cell in rows for one in re.findall(r"\d+\.\d+", cell)} == set(SERVED)


@pytest.mark.parametrize(("family", "version"), SERVED)
def test_a_named_version_is_served(family, version, tmp_path):
    library = SERVED[family, version]
    user = User(library, tmp_path / "log")
    if version == "2.16":
        user.wrapper = [paths.SOURCE / "scripts/with-glibc"]
        if run(*user.wrapper, "true").returncode == 77:
            pytest.skip("it needs a newer glibc, and so a mount namespace")
    status = user.status_after(family)
    assert (status["state"], status["violations"]) == ("protected", 0) and status["allocations"] > 2000
    user.is_stopped("overflow", "overflow", *FUNCTIONS[family][:2])
    assert user.run(family, settings=()).stdout == "done\n"


@pytest.mark.parametrize(("family", "version"), KEPT)
def test_another_version_is_kept_visibly(family, version, tmp_path):
    library = KEPT[family, version]
    program = Builder(tmp_path).program("mixer", library, f"-Wl,-rpath,{library.parent}")
    # conda-forge's mimalloc does not replace malloc.
    names = (
        ["all", *FUNCTIONS[family]]
        if family == "jemalloc"
        else ["all", "malloc", "free", "malloc_usable_size"]
    )
    status, errors = status_of([*SYSTEM.protected(tmp_path / "log", *REPLACE, program=program), "-", *names])
    assert status["state"] == "partial" and f"its version, {version}, is not among" in errors


@pytest.mark.parametrize("settings", [(), REPLACE])
def test_jemalloc_may_be_linked_in(settings, tmp_path):
    program = Builder(tmp_path).program("mixer", FOLDER / "jemalloc-5.1.0/lib/libjemalloc_pic.a")
    launcher = SYSTEM.protected(tmp_path / "log", *settings, program=program)
    status, _ = status_of([*launcher, "-", "all", *FUNCTIONS["jemalloc"]])
    assert (status["state"], status["hint"]) == (("protected", None) if settings else ("partial", HINT))


@pytest.mark.parametrize("settings", [(), REPLACE])
def test_free_threaded_python_keeps_its_mimalloc(settings, tmp_path):
    python = FOLDER / "python-3.14.7/bin/python3.14t"
    code = "import os, sys; assert not sys._is_gil_enabled(); print(os.getpid(), flush=True); input()"
    status, _ = status_of([*SYSTEM.protected(tmp_path / "log", *settings, program=python), "-c", code])
    assert (status["state"], status["hint"]) == ("partial", None) and "free-threaded" in status["note"]
