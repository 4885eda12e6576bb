"""MSVC-built programs do real work under each profile, with Wine's C runtime and with Microsoft's."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import paths
from support.choices import long_but

PYTHON = """
import ctypes, hashlib, json, re, sqlite3, threading, zlib
digests = [None] * 3
def work(n):
    rows = [{"id": i, "text": str(i * n) * (i % 40)} for i in range(6000)]
    text = zlib.decompress(zlib.compress(json.dumps(rows).encode())).decode()
    digests[n] = hashlib.md5(re.sub("1+", "x", text).encode()).hexdigest(), len(json.loads(text))
threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
[t.start() for t in threads], [t.join() for t in threads]
print(digests, sqlite3.connect(":memory:").execute("select length(zeroblob(3000000) || 'x')").fetchall())
"""
SQL = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
  select i, printf('%.*c%d', i % 200, 'x', i * 7919 % 1000) as s from n;
create index by_text on t(s);
update t set s = s || s where i % 3 = 0;
select count(distinct s), length(group_concat(s)) from t;
"""
JAVASCRIPT = """
const zlib = require('zlib'), crypto = require('crypto');
const rows = Array.from({length: 20000}, (_, i) => ({id: i, text: String(i).repeat(i % 40)}));
zlib.gzip(JSON.stringify(rows), (_, packed) => {
  const text = zlib.gunzipSync(packed);
  console.log(JSON.parse(text).length, crypto.createHash('sha256').update(text).digest('hex'));
});
"""
PROGRAMS = {
    "python": ["python.exe", "-S", "-c", PYTHON],
    "sqlite": ["Library/bin/sqlite3.exe", ":memory:", SQL],
    "node": ["node.exe", "-e", JAVASCRIPT],
}
RUNTIMES = {"wine": "ucrtbase,vcruntime140=b", "microsoft": "ucrtbase,vcruntime140=n,b"}


def windows_path(path):
    return "Z:" + str(Path(path).resolve()).replace("/", "\\")


def run(arguments, runtime, profile=None):
    program = windows_path(paths.WINDOWS_PROGRAMS / arguments[0])
    environment = os.environ | {
        "PYTHONMALLOC": "malloc",
        "WINEDLLOVERRIDES": RUNTIMES[runtime],
        "WINEPATH": windows_path(paths.WINDOWS_PROGRAMS / "Library/bin"),
    }
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "out").open("w+") as file:
        settings = [
            "--profile",
            profile,
            "--set",
            "system_log=off",
            "--set",
            f"log_path={windows_path(folder)}\\log",
        ]
        launcher = [paths.WINDOWS_COMMAND, "run", *settings, "--"] if profile else []
        # Under Wine, Python cannot start on a file, nor Node.js on a pipe.
        on_file = arguments[0] == "node.exe"
        done = subprocess.run(
            [paths.WINE, *launcher, program, *arguments[1:]],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file if on_file else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        file.seek(0)
        return done.returncode, file.read() if on_file else done.stdout


@functools.cache
def usual_output(name):
    code, output = run(PROGRAMS[name], "microsoft")
    assert code == 0, output
    assert any(character.isdigit() for character in output)
    return output


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("profile", long_but(["balanced"], ["compat", "fast", "balanced"]))
@pytest.mark.parametrize("name", PROGRAMS)
def test_output_is_unchanged(name, profile, runtime):
    assert run(PROGRAMS[name], runtime, profile) == (0, usual_output(name))


def test_strcat_works_and_is_bounded_in_microsofts_runtime():
    script = """
from ctypes import CDLL, c_void_p, string_at
runtime = CDLL("ucrtbase")
runtime.calloc.restype = c_void_p
block = c_void_p(runtime.calloc(7, 1))
runtime.strcpy(block, b"one")
runtime.strcat(block, b"two")
print(string_at(block).decode(), flush=True)
runtime.strcat(block, b"!")
"""
    _, output = run(["python.exe", "-S", "-c", script], "microsoft", "balanced")
    assert output.startswith("onetwo\nsecheap: overflow ")


@pytest.mark.parametrize(
    ("runtime", "library"), [("microsoft", "ucrtbase"), ("microsoft", "vcruntime140"), ("wine", "ucrtbase")]
)
def test_copies_are_bounded_in_each_runtime(runtime, library):
    script = f"""
from ctypes import CDLL, c_void_p
malloc = CDLL("ucrtbase").malloc
malloc.restype = c_void_p
copy = CDLL("{library}").memcpy
block = c_void_p(malloc(100))
copy(block, b"x" * 200, 100)
print("exact", flush=True)
copy(block, b"x" * 200, 101)
print("past")
"""
    _, output = run(["python.exe", "-S", "-c", script], runtime, "balanced")
    assert output.startswith("exact\nsecheap: overflow ")
    assert "past" not in output.split()
