"""Interpreters and libraries whose pools have a switch."""

import os
import subprocess

import pytest
from deploy.systems import succeed
from support import paths

from private.using import HINT, REPLACE, SYSTEM

OBJECTS = 200000
PYTHON = (
    f"import os; a = [(str(n),) for n in range({OBJECTS})]; "
    "print(os.getpid(), len(str(a)), flush=True); input()"
)
PHP = (
    f'for ($n = 0; $n < {OBJECTS}; $n++) $a[] = ["n$n"];'
    "echo getmypid(), ' ', md5(json_encode($a)), \"\\n\"; fgets(STDIN);"
)
GLIB = f"""
void* g_slice_alloc0(unsigned long); int printf(const char*, ...), getpid(), getchar(), fflush(void*);
int main() {{
  long sum = 0;
  for (int n = 0; n < {OBJECTS}; ++n) sum += ++*(char*)g_slice_alloc0(24);
  printf("%d %ld\\n", getpid(), sum); fflush(0); getchar();
}}
"""
only_linux = pytest.mark.skipif(not SYSTEM.is_linux, reason="it is a Linux program")
pytestmark = pytest.mark.skipif(SYSTEM.name == "win32", reason="the Python for Windows has 64 bits")


def python(*flags):
    program = "/usr/bin/python3" if SYSTEM.is_linux else SYSTEM.path(paths.WINDOWS_PROGRAMS / "python.exe")
    return [program, *flags, "-c", PYTHON]


def outcome(words, env=None):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONMALLOC"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=clean | (env or {}), text=True, **pipes) as process:
        pid, result = process.stdout.readline().split()
        status = SYSTEM.status_of(int(pid))
        process.communicate("\n")
    assert process.returncode == 0
    return result, status


def launched(words, *settings):
    return [*SYSTEM.command, "run", "--set", "system_log=off", *settings, "--", *words]


@pytest.fixture(
    params=["python", pytest.param("php", marks=only_linux), pytest.param("glib", marks=only_linux)]
)
def program(request, tmp_path):
    if request.param == "glib":
        succeed("gcc", "-xc", "-", "-l:libglib-2.0.so.0", "-o", tmp_path / "slices", input=GLIB)
        return [tmp_path / "slices"]
    return python() if request.param == "python" else ["php", "-n", "-r", PHP]


def test_the_pools_are_served_only_with_replace(program):
    plain, _ = outcome([*SYSTEM.launcher, *program])
    result, status = outcome(launched(program, *REPLACE))
    assert (result, status["state"], status["hint"]) == (plain, "protected", None)
    assert status["allocations"] > OBJECTS
    result, status = outcome(launched(program))
    assert (result, status["state"], status["reason"], status["hint"]) == (
        plain,
        "partial",
        "private-allocator",
        HINT,
    )
    assert status["allocations"] < OBJECTS / 2


@only_linux
def test_a_plain_preload_turns_them_off_too(program):
    _, status = outcome(program, {"LD_PRELOAD": str(paths.LIBRARY), "SECHEAP_OPTIONS": HINT})
    assert status["state"] == "protected" and status["allocations"] > OBJECTS


def test_the_users_own_choice_stands():
    _, status = outcome(launched(python(), *REPLACE), {"PYTHONMALLOC": "pymalloc"})
    assert (status["state"], status["hint"]) == ("partial", "PYTHONMALLOC=malloc")
    assert status["allocations"] < OBJECTS / 2
    _, status = outcome(launched(python()), {"PYTHONMALLOC": "malloc"})
    assert (status["state"], status["hint"]) == ("protected", None)


@only_linux
def test_a_python_that_ignores_the_environment_is_partial():
    _, status = outcome(launched(python("-I"), *REPLACE))
    assert (status["state"], status["hint"]) == ("partial", None) and "has not read PYTHONMALLOC" in status[
        "note"
    ]


@only_linux
def test_a_free_threaded_python_is_not_given_the_switch(tmp_path):
    source = """
    char* getenv(const char*); int printf(const char*, ...), getpid(), getchar(), fflush(void*);
    void _Py_DecRefShared() {}
    int main() { printf("%d %d\\n", getpid(), getenv("PYTHONMALLOC") != 0); fflush(0); getchar(); }
    """
    succeed("gcc", "-xc", "-", "-rdynamic", "-o", tmp_path / "python", input=source)
    result, status = outcome(launched(["env", tmp_path / "python"], *REPLACE))
    assert (result, status["state"], status["hint"]) == ("0", "partial", None)


@only_linux
def test_php_keeps_its_memory_limit():
    words = launched(
        ["php", "-n", "-d", "memory_limit=8M", "-r", "$a = str_repeat('x', 20 << 20);"], *REPLACE
    )
    assert "Allowed memory size" in subprocess.run(words, capture_output=True, text=True).stdout
