"""The CMake packages in dist/linux and dist/windows-sdk, each after a move."""

import shutil
from pathlib import Path

import pytest
from support import paths

from deploy.systems import run, succeed

CONSUMER = Path(__file__).with_name("consumer")


@pytest.fixture
def configure(system, tmp_path):
    """Gives the words that configure the consumer against a copy of the package."""
    moved = tmp_path / "moved here"
    shutil.copytree(paths.DIST / ("linux" if system.is_linux else "windows-sdk"), moved)
    words = ["cmake", "-GNinja", "-S", CONSUMER, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={moved}"]
    if system.is_linux:
        return [*words, "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed"]
    processor = "i686" if system.name == "win32" else "x86_64"
    return [*words, "-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={processor}-w64-mingw32-gcc-posix"]


def test_a_consumer_is_built_and_protected(system, configure, tmp_path, log):
    succeed(*configure)
    succeed("cmake", "--build", tmp_path / "build")
    assert str(paths.DIST) not in (tmp_path / "build/build.ninja").read_text()
    suffix = "" if system.is_linux else ".exe"
    quiet = {"SECHEAP_OPTIONS": f"system_log=off:log_path='{system.path(log)}'"}
    succeed(*system.launcher, tmp_path / f"build/asking{suffix}", env=quiet)
    stopped = run(*system.launcher, tmp_path / f"build/silent{suffix}", env=quiet)
    assert stopped.returncode != 0
    assert stopped.stderr.startswith("secheap: double-free")


def test_a_later_version_is_not_found(configure):
    result = run(*configure, "-DSECHEAP_VERSION=99")
    assert result.returncode != 0
    assert "considered but not accepted" in result.stderr
