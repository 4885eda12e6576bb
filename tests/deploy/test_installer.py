"""The MSI's life under Wine."""

import json
import shutil
import subprocess

import pytest
from support import paths

from deploy import machine
from deploy.machine import IFEO, INSTALLED, LEDGER, WINDOWS, add_program, on_c
from deploy.systems import run, succeed

MSI = paths.DIST / "SecHeap-x64.msi"
EVENT_SOURCE = r"HKLM\System\CurrentControlSet\Services\EventLog\Application\SecHeap"


def msiexec(action, package, *properties):
    # No pipes: what msiexec starts in Wine would hold them open for as long as any program runs.
    words = [paths.WINE, "msiexec", action, WINDOWS.path(package), "/qn", *properties]
    return subprocess.call(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=120)


@pytest.fixture
def newer(tmp_path):
    """Version 99 of the same files, through a signer that appends a mark to each program."""
    signer = tmp_path / "sign"
    signer.write_text(
        f'#!/bin/sh\necho "$1" >>{tmp_path}/signed\ncase $1 in *.msi) ;; *) echo 99 >>"$1";; esac\n'
    )
    signer.chmod(0o755)
    package = tmp_path / "newer.msi"
    builder = paths.SOURCE / "installer/windows/build"
    succeed(builder, "99.0.0", paths.DIST / "windows", package, env={"SECHEAP_SIGN": str(signer)})
    assert (tmp_path / "signed").read_text().endswith(".msi\n")
    machine.reset()
    yield package
    if INSTALLED.exists():
        msiexec("/x", package)
        msiexec("/x", MSI)
        shutil.rmtree(INSTALLED, ignore_errors=True)
    machine.reset()


def test_install_repair_upgrade_and_remove(newer, tmp_path, log):
    machine.edit_registry(rf"[{IFEO}\b.exe]" + '\n"Debugger"="windbg.exe"\n')
    before = machine.export(IFEO)
    program = add_program("a.exe")
    rules = tmp_path / "rules.json"
    options = {"system_log": False, "log_path": WINDOWS.path(log)}
    rules.write_text(json.dumps({"version": 1, "rules": [{"path": on_c(program), "options": options}]}))

    assert msiexec("/i", MSI, f"RULES={WINDOWS.path(rules)}") == 0
    listed = machine.rules()
    assert [(rule["path"], rule["health"]) for rule in listed] == [(on_c(program), "ok")]
    assert json.loads(machine.export(EVENT_SOURCE)[""]["EventMessageFile"]) == on_c(INSTALLED / "secheap.exe")
    products = {file.name for file in (paths.DIST / "windows").glob("secheap*")}
    assert {file.name for file in INSTALLED.glob("secheap*")} == products

    (INSTALLED / "secheap-stub.exe").unlink()
    assert msiexec("/i", MSI, "REINSTALL=ALL") == 0
    assert machine.rules() == listed

    start = [paths.WINE, *machine.debugger_of(program), "a"]
    assert msiexec("/i", newer) == 0
    assert all((INSTALLED / name).read_bytes().endswith(b"99\n") for name in products)
    assert machine.rules() == listed
    assert "secheap: double-free" in run(*start, "bug").stderr

    assert msiexec("/x", newer) == 0
    assert not INSTALLED.exists()
    assert (machine.export(IFEO), machine.export(LEDGER), machine.export(EVENT_SOURCE)) == (before, {}, {})
    assert program.exists()
