"""`symbolize` with PDBs: beside their modules, in symbol stores, and on symbol servers."""

import json
import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from deploy.systems import read_events, run, succeed

from triage.symbol_server import DIRECT, FAILURES, serving

LLVM = Path("/usr/lib/llvm-19/bin")
SOURCE = """\
volatile int sink;
static inline __attribute__((always_inline)) void inner(int value) {
  sink = value;
}
__declspec(dllexport) void outer(int value) {
  sink = 1;
  inner(value + 1);
  sink = 7;
}
"""
CODE = range(0x1000, 0x1020)


@dataclass
class Build:
    module: Path
    pdb: Path
    id: str

    @property
    def key(self):
        return f"{self.pdb.name}/{self.id.upper()}/{self.pdb.name}"

    def event(self, module="C:\\gone\\Widget.dll"):
        frames = [{"module": module, "offset": hex(offset), "build_id": self.id} for offset in CODE]
        return json.dumps({"format": 1, "kind": "overflow", "frames": frames}) + "\n"


def link(folder, source=SOURCE, processor="x86_64", pdb="Widget.pdb"):
    folder.mkdir(exist_ok=True)
    (folder / "widget.c").write_text(source)
    target = f"--target={processor}-pc-windows-msvc"
    succeed(
        LLVM / "clang", target, "-O1", "-g", "-gcodeview", "-c", "widget.c", "-o", "widget.obj", cwd=folder
    )
    options = ["/dll", "/noentry", "/nodefaultlib", "/debug", f"/pdb:{pdb}", "/pdbaltpath:%_PDB%"]
    succeed(LLVM / "lld-link", *options, "/out:Widget.dll", "widget.obj", cwd=folder)
    guid = (folder / "Widget.dll").read_bytes().split(b"RSDS")[1][:16]
    return Build(folder / "Widget.dll", folder / pdb, uuid.UUID(bytes_le=guid).hex + "1")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return link(tmp_path_factory.mktemp("build"))


def put(file, place):
    place.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(file, place))


@pytest.fixture
def symbolize(system, tmp_path):
    def call(text, *words, symbol_path=""):
        env = {"_NT_SYMBOL_PATH": symbol_path, "XDG_CACHE_HOME": str(tmp_path / "home"), **DIRECT}
        if system.is_linux:
            env["PATH"] = f"{LLVM}:{os.environ['PATH']}"
        return run(*system.command, "symbolize", "--json", *words, input=text, env=env)

    return call


def assert_resolved(result):
    assert (result.returncode, result.stderr) == (0, "")
    frames = read_events(result.stdout)[-1]["frames"]
    places = {(frame.get("function"), frame.get("line")) for frame in frames}
    assert {("inner", 3), ("outer", 8)} <= places
    inlined = next(frame for frame in frames if frame.get("function") == "inner")
    assert inlined["file"].endswith("widget.c")
    assert [(caller["function"], caller["line"]) for caller in inlined["inlined_by"]] == [("outer", 7)]


def assert_unresolved(result, text):
    assert result.returncode == 1 and read_events(result.stdout) == read_events(text)


@pytest.mark.parametrize("processor", ["x86_64", "i686"])
def test_a_pdb_is_found_beside_its_module_or_alone(system, symbolize, tmp_path, processor):
    build = link(tmp_path / "b\u00fccher \u65e5", processor=processor, pdb="other name.pdb")
    assert_resolved(symbolize(build.event(system.path(build.module))))
    build.module.unlink()
    assert_resolved(symbolize(build.event(), "--modules", system.path(tmp_path)))


def test_a_pdb_that_is_missing_cut_or_of_another_build_gives_no_lines(system, symbolize, build, tmp_path):
    other = link(tmp_path / "other", "\n\n" + SOURCE)
    module = put(build.module, tmp_path / "app/Widget.dll")
    text = build.event(system.path(module))
    for contents in (None, other.pdb.read_bytes(), build.pdb.read_bytes()[:-4096]):
        if contents:
            module.with_suffix(".pdb").write_bytes(contents)
        result = symbolize(text)
        assert_unresolved(result, text)
        assert result.stderr.count("no 'Widget.pdb' of that build was found") == 1
        assert ("is another build, or damaged" in result.stderr) == bool(contents)


@pytest.mark.parametrize("layout", ["store", "two tiers", "lower case", "flat"])
def test_a_store_is_searched(system, symbolize, build, tmp_path, layout):
    places = {"store": build.key, "two tiers": "Wi/" + build.key, "lower case": build.key.lower()}
    put(build.pdb, tmp_path / "store" / places.get(layout, "Widget.pdb"))
    store = system.path(tmp_path / "store")
    assert_resolved(symbolize(build.event(), "--modules", store))
    assert_resolved(symbolize(build.event(), symbol_path=f"{store}-absent;;{store}"))
    assert_resolved(symbolize(build.event(), symbol_path=f"SRV*{system.path(tmp_path / 'cache')}*{store}"))
    assert (tmp_path / "cache" / build.key).exists()


@pytest.mark.parametrize("form", ["srv*{0}*{1}", "cache*{0};srv*{1}/", "symsrv*symsrv.dll*{0}*{1}"])
def test_a_server_is_asked_once_and_then_the_cache(system, symbolize, build, tmp_path, form):
    put(build.pdb, tmp_path / "served/symbols" / build.key)
    with serving(tmp_path / "served") as (url, asked):
        symbol_path = form.format(system.path(tmp_path / "cache"), url + "/symbols")
        for _ in range(2):
            assert_resolved(symbolize(build.event() * 2, symbol_path=symbol_path))
    assert asked == ["/symbols/" + build.key]
    assert [file for file in (tmp_path / "cache").rglob("*") if file.is_file()] == [
        tmp_path / "cache" / build.key
    ]


def test_the_module_tells_which_pdb_to_ask_for(system, symbolize, tmp_path):
    build = link(tmp_path / "app", pdb="a b#%41.pdb")
    put(build.pdb, tmp_path / "served" / build.key)
    build.pdb.unlink()
    with serving(tmp_path / "served") as (url, _):
        symbol_path = f"srv*{system.path(tmp_path / 'cache')}*{url}"
        assert_resolved(symbolize(build.event(system.path(build.module)), symbol_path=symbol_path))


@pytest.mark.parametrize(
    "failure", [pytest.param(f, marks=pytest.mark.long) if f == "silent" else f for f in FAILURES]
)
def test_a_server_that_fails_is_named_once_and_passed_over(system, symbolize, build, tmp_path, failure):
    missing = build.event("C:\\gone\\A.dll") + build.event("C:\\gone\\B.dll")
    put(build.pdb, tmp_path / "served" / build.key)
    with serving(tmp_path, failure) as (bad, asked), serving(tmp_path / "served") as (good, _):
        symbol_path = f"cache*{system.path(tmp_path / 'cache')};srv*{bad};srv*{good}"
        result = symbolize(missing + build.event(), symbol_path=symbol_path)
    assert result.returncode == 0 and len(asked) <= 1
    assert read_events(result.stdout)[:2] == read_events(missing) and '"outer"' in result.stdout
    [server, *modules] = result.stderr.splitlines()
    assert f"no symbols from the server '{bad}'" in server
    assert len(modules) == 2 and all("no file of that build was found" in line for line in modules)
    assert [file.name for file in (tmp_path / "cache").rglob("*") if file.is_file()] == ["Widget.pdb"]


def test_odd_names_stay_within_the_store(system, symbolize, build, tmp_path):
    text = "".join(
        build.event("C:\\gone\\" + name) for name in ("..", "..x.dll", "D:x.dll", "x?y.dll", "x\ny.dll")
    )
    text += build.event().replace(build.id, "../../x")
    with serving(tmp_path) as (url, asked):
        assert_unresolved(symbolize(text, symbol_path=f"srv*{system.path(tmp_path / 'cache')}*{url}"), text)
    assert asked == []
