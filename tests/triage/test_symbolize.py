"""Where `symbolize` looks for symbols, and what it says when it finds none."""

import shutil

import pytest
from deploy.systems import run, succeed
from support import paths

from triage.hosting import PLUGIN, PROGRAM


@pytest.fixture
def report(host, tmp_path):
    """From stripped copies."""
    for file in (PROGRAM, PLUGIN):
        succeed("strip", "-o", tmp_path / file.name, file)
    outcome = host("plugin overflow 46", program=tmp_path / PROGRAM.name, plugin=tmp_path / PLUGIN.name)
    (tmp_path / PLUGIN.name).unlink()
    (tmp_path / "symbols").mkdir()
    return outcome


def symbolize(report, tmp_path):
    return run(paths.COMMAND, "symbolize", "--modules", tmp_path / "symbols", input=report.errors)


def test_what_is_not_resolved_is_named(report, tmp_path):
    result = symbolize(report, tmp_path)
    assert result.returncode == 1
    assert "has no symbols" in result.stderr and "no file of that build" in result.stderr
    shutil.copy(PLUGIN, tmp_path / "symbols")
    result = symbolize(report, tmp_path)
    assert result.returncode == 0 and "bugs.h:" in result.stdout
    assert PROGRAM.name in result.stderr and PLUGIN.name not in result.stderr


def test_subfolders_and_stores_are_searched(report, tmp_path):
    build_id = next(f["build_id"] for f in report.events[0]["frames"] if f["module"].endswith(PLUGIN.name))
    places = [
        f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug",
        *(f"{n}/bin/{PROGRAM.name}" for n in "abc"),
    ]
    stored, other, stripped, whole = (tmp_path / "symbols" / place for place in places)
    for file in (stored, other, stripped, whole):
        file.parent.mkdir(parents=True)
    succeed("objcopy", "--only-keep-debug", PLUGIN, stored)
    shutil.copy(PLUGIN, other)
    shutil.copy(tmp_path / PROGRAM.name, stripped)
    shutil.copy(PROGRAM, whole)
    result = symbolize(report, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "plugin.cpp:" in result.stdout and "host.cpp:" in result.stdout


def test_a_missing_folder_is_refused(tmp_path):
    result = run(paths.COMMAND, "symbolize", "--modules", tmp_path / "absent")
    assert result.returncode == 1 and "absent" in result.stderr
