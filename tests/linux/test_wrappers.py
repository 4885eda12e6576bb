"""A wrapped function does what libc's does, and the library keeps out of the program's files."""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from support import paths

HAZARDS = paths.program("linux_hazards")
DONE = (0, "done\n", "")
STARTERS = [
    *(
        "execve",
        "execvpe",
        "execle",
        "execveat",
        "fexecve",
        "posix_spawn",
        "posix_spawnp",
        "vfork",
        "syscall",
    ),
    *("execv", "execvp", "execl", "execlp", "system", "popen"),
]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "it's events.jsonl"


@pytest.fixture
def run(log):
    def run_preloaded(*command, options="", variables=None, stderr=subprocess.PIPE):
        settings = f'log_path="{log}":system_log=off:{options}'
        environment = os.environ | {"LD_PRELOAD": str(paths.LIBRARY), "SECHEAP_OPTIONS": settings}
        streams = {"stdout": subprocess.PIPE, "stderr": stderr}
        result = subprocess.run(
            command, env=environment | (variables or {}), text=True, timeout=100, **streams
        )
        return result.returncode, result.stdout, result.stderr

    return run_preloaded


def kinds_in(log):
    return [json.loads(line)["kind"] for line in log.read_text().splitlines()]


@pytest.mark.parametrize(
    "options",
    [
        *(f"profile={name}" for name in paths.PROFILES),
        "on_violation=log",
        "on_violation=rehearse",
        "exclude=*",
    ],
)
def test_a_bad_pointer_gets_the_kernels_answer(run, options):
    assert run(HAZARDS, "bad-pointers", variables={"LD_PRELOAD": ""}) == DONE
    assert run(HAZARDS, "bad-pointers", options=options) == DONE


@pytest.mark.parametrize("options", ["", "log_path=/dev/stderr"])
@pytest.mark.parametrize("way", ["close", "dup2", "child", "closed-at-start", "remove"])
def test_a_data_file_on_descriptor_2_gets_no_report(run, tmp_path, log, way, options):
    data, first = tmp_path / "data", tmp_path / "first"
    redirection = {"closed-at-start": "2>&-", "remove": f"2>{first}"}.get(way, "")
    command = ["sh", "-c", f'exec "$@" {redirection}', "-", HAZARDS, "reuse-stderr", data, way, first]
    state = {"XDG_STATE_HOME": str(tmp_path)}
    assert run(*command, options=f"on_violation=log:{options}", variables=state) == DONE
    assert data.read_text() == ""
    assert kinds_in(tmp_path / "secheap/events.jsonl" if options else log) == ["double-free"]


def test_the_first_standard_error_gets_the_report_even_if_it_is_a_file(run, tmp_path):
    with (tmp_path / "first").open("w") as first:
        run(HAZARDS, "reuse-stderr", tmp_path / "data", "keep", stderr=first)
    assert (tmp_path / "first").read_text().startswith("secheap: double-free")


@pytest.mark.parametrize("options", ["on_violation=log", "on_violation=log:exclude=linux_hazards"])
@pytest.mark.parametrize("function", STARTERS)
def test_the_settings_follow_the_library(run, log, function, options):
    script = "echo \"$SECHEAP_OPTIONS\" $SECHEAP_ROOT 'and' $0"
    command = [HAZARDS, "start-bare", function, f"LD_PRELOAD={paths.LIBRARY}", script]
    expected = f'log_path="{log}":system_log=off:{options} 1:/first and sh\n'
    assert run(*command, options=options, variables={"SECHEAP_ROOT": "1:/first"}) == (0, expected, "")
    assert not log.exists()


@pytest.mark.parametrize("given", ["", "profile=fast"])
def test_a_child_that_is_given_other_settings_gets_those(run, given):
    assert run("env", f"SECHEAP_OPTIONS={given}", "printenv", "SECHEAP_OPTIONS") == (0, given + "\n", "")


def test_an_audit_stays_an_audit(run, tmp_path, log):
    command = ["env", "-u", "SECHEAP_OPTIONS", HAZARDS, "reuse-stderr", tmp_path / "data", "keep"]
    assert run(*command, options="on_violation=log")[:2] == DONE[:2] and kinds_in(log) == ["double-free"]


@pytest.mark.parametrize("options", ["", "exclude=*"])
def test_each_version_of_posix_spawn_keeps_its_way_with_a_bare_script(run, tmp_path, options):
    script = tmp_path / "script"
    script.write_text("exit 0\n")
    script.chmod(0o755)
    assert run(HAZARDS, "spawn-script", script, options=options) == DONE


def versions_in(library):
    listed = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    found = defaultdict(dict)
    for address, name, version in re.findall(r"^(\w+) \w (\w+)(\S*)$", listed, re.MULTILINE):
        found[name][version] = address
    return found


def test_every_export_has_the_versions_that_differ_in_glibc():
    libc = versions_in(re.search(r"/\S+/libc\.so\.6", Path("/proc/self/maps").read_text())[0])
    own = versions_in(paths.LIBRARY)
    # The old memcpy allows overlap, and so does SecHeap's only one.
    differing = {name for name in own if len(set(libc[name].values())) > 1} - {"memcpy"}
    assert differing and all(own[name].keys() == libc[name].keys() for name in differing)


@pytest.mark.parametrize("profile", ["compat", "balanced"])
@pytest.mark.parametrize(
    "setting",
    [
        *("hugetlb=1", "hugetlb=2", "hugetlb=0x200000", "mmap_threshold=0", "mmap_max=0", "top_pad=0"),
        *("tcache_count=0", "tcache_count=0:glibc.malloc.perturb=1", "tcache_max=0", "mxfast=160"),
        *("trim_threshold=0", "arena_max=1", "check=3"),
        *("MALLOC_MMAP_THRESHOLD_=1", "MALLOC_PERTURB_=165", "MALLOC_TOP_PAD_=16777216"),
    ],
)
def test_no_setting_of_glibcs_heap_brings_a_report(run, profile, setting):
    name, _, value = setting.partition("=")
    variables = {name: value} if name.isupper() else {"GLIBC_TUNABLES": f"glibc.malloc.{setting}"}
    assert run(HAZARDS, "mix-heaps", options=f"profile={profile}", variables=variables) == DONE
