"""What scripts/setup runs."""

import re
import subprocess
import sys

import pytest
from support import paths

# The real one sometimes aborts the process as the interpreter shuts down. This one always does.
RATTLER = """
import atexit, os
atexit.register(os.abort)
def anything(*arguments, **named): pass
GenericVirtualPackage = PackageName = Version = BuildString = Gateway = Platform = anything
async def solve(channels, specs, **named): return specs
async def install(records, prefix, **named): prefix.write_text(" ".join(records))
"""


@pytest.fixture
def install(tmp_path):
    (tmp_path / "rattler.py").write_text(RATTLER)
    (tmp_path / "specs").write_text("# A remark\npython\n\nsqlite\n")

    def install_into(prefix):
        command = [sys.executable, paths.SOURCE / "scripts/install_conda.py", "specs", prefix, "cache"]
        return subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": tmp_path}, capture_output=True)

    return install_into


def test_the_conda_installer_ends_before_the_interpreter_shuts_down(install, tmp_path):
    assert install("prefix").returncode == 0
    assert (tmp_path / "prefix").read_text() == "python sqlite"


def test_a_failed_installation_still_fails(install):
    result = install("missing/prefix")
    assert result.returncode != 0 and b"FileNotFoundError" in result.stderr


def test_each_tool_that_the_windows_build_installs_is_pinned():
    files = [
        ".github/workflows/windows.yml",
        "installer/windows/wix.cmake",
        "scripts/check-windows.ps1",
        "vcpkg.json",
    ]
    text = "\n".join((paths.SOURCE / file).read_text() for file in files)
    assert set(re.findall(r"dotnet tool install ([^)\n]*)", text)) == {"--global wix --version 5.0.2"}
    assert {len(commit) for commit in re.findall(r'(?:uses: \S+@|"builtin-baseline": ")(\w+)', text)} == {40}
