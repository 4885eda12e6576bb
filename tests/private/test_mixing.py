"""A program may mix its allocator's own functions with malloc and new, however that allocator arrives."""

import os
import pty
import subprocess

import pytest
from deploy.private_machine import private_machine
from deploy.systems import read_events
from support import paths

from private.mixing import FUNCTIONS, PROGRAMS, Builder, status_of
from private.using import DEBIAN, HINT, REPLACE, SYSTEM

each_family = pytest.mark.parametrize("family", FUNCTIONS)


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("mixer"))


def odd_library(builder, name, *flags):
    return builder.link(name, "-shared", PROGRAMS / "odd_allocator.c", *flags)


def library_of(family, builder):
    return DEBIAN.get(family) or odd_library(builder, "libodd.so")


def linked(family, builder):
    return [builder.program(family, library_of(family, builder)), "-", "all", *FUNCTIONS[family]]


def protected(words, tmp_path, *settings):
    return [*SYSTEM.protected(tmp_path / "log", *settings, program=words[0]), *words[1:]]


def is_partial(status):
    return (status["state"], status["reason"]) == ("partial", "private-allocator")


@each_family
@pytest.mark.parametrize("profile", paths.PROFILES)
def test_a_linked_allocator_is_left_alone(family, profile, builder, tmp_path):
    status, errors = status_of(protected(linked(family, builder), tmp_path, "--profile", profile))
    assert is_partial(status) and (status["allocations"], errors) == (0, "")
    assert status["hint"] == (None if family == "odd" else HINT)
    [event] = read_events((tmp_path / "log").read_text())
    assert (event["kind"], event["reason"]) == ("refused", "private-allocator")


@each_family
@pytest.mark.parametrize("profile", paths.PROFILES)
def test_replace_serves_all_of_it_or_none(family, profile, builder, tmp_path):
    status, errors = status_of(protected(linked(family, builder), tmp_path, *REPLACE, "--profile", profile))
    if family == "odd" or profile == "compat":
        assert is_partial(status) and status["allocations"] == 0 and "cannot be replaced" in errors
    else:
        assert (status["state"], errors) == ("protected", "") and status["allocations"] > 200


@each_family
@pytest.mark.parametrize("options", ["", HINT])
@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
def test_it_may_be_preloaded(family, options, order, builder, tmp_path):
    preload = ":".join(map(str, [paths.LIBRARY, library_of(family, builder)][::order]))
    env = {"LD_PRELOAD": preload, "SECHEAP_OPTIONS": f"system_log=off:log_path={tmp_path}/log:{options}"}
    status, _ = status_of([builder.program("bare"), "-", "all", *FUNCTIONS[family]], env)
    assert status["state"] == ("protected" if options and family != "odd" else "partial")


@pytest.mark.parametrize("settings", [(), REPLACE])
def test_it_may_be_linked_in(settings, builder, tmp_path):
    words = [builder.program("static", PROGRAMS / "odd_allocator.c"), "-", "all", *FUNCTIONS["odd"]]
    assert is_partial(status_of(protected(words, tmp_path, *settings))[0])


# jemalloc's operator delete calls free, so it never works beside glibc's malloc.
@pytest.mark.parametrize("family", ["tcmalloc", "mimalloc"])
@pytest.mark.parametrize("settings", [(), REPLACE])
@pytest.mark.parametrize("arrival", ["library", "dlopen"])
def test_one_that_comes_after_glibc_still_gives_the_operators(family, settings, arrival, builder, tmp_path):
    plugin = builder.plugin(f"lib{family}_user.so", DEBIAN[family])
    if arrival == "library":
        words = [builder.link(f"{family}_host", builder.host, plugin), "-"]
    else:
        words = [builder.link("host", builder.host), plugin]
    words += ["operators", *FUNCTIONS[family]]
    assert status_of(words) == (None, "")
    status, _ = status_of(protected(words, tmp_path, *settings))
    assert status["state"] == ("protected" if settings and arrival == "library" else "partial")


def test_one_with_the_older_hash_table_is_found(builder, tmp_path):
    library = odd_library(builder, "libsysv.so", "-Wl,--hash-style=sysv")
    words = [builder.program("sysv", library), "-", "all", *FUNCTIONS["odd"]]
    assert is_partial(status_of(protected(words, tmp_path))[0])


def test_one_with_only_the_standard_functions_is_served(builder, tmp_path):
    library = odd_library(builder, "libplain.so", "-DONLY_STANDARD")
    words = [builder.program("plain", library), "-", "all", "malloc", "free", "malloc_usable_size"]
    status, _ = status_of(protected(words, tmp_path))
    assert status["state"] == "protected" and status["allocations"] > 200


def test_secheaps_own_functions_do_not_take_malloc_over(builder, tmp_path):
    source = tmp_path / "early.c"
    source.write_text(
        "void* secheap_malloc(long); void secheap_free(void*);\n"
        "__attribute__((constructor)) void use() {"
        "for (int n = 1; n < 9999; ++n) secheap_free(secheap_malloc(n)); }"
    )
    program = builder.program("both", source, paths.LIBRARY, DEBIAN["jemalloc"])
    assert is_partial(status_of(protected([program, "-", "all", *FUNCTIONS["jemalloc"]], tmp_path))[0])


def test_a_person_at_a_terminal_is_told(builder, tmp_path):
    screen, terminal = pty.openpty()
    words = protected(linked("jemalloc", builder), tmp_path)
    subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.write(terminal, b"end")
    assert b"keeps its own malloc" in os.read(screen, 1000)


@pytest.mark.parametrize("family", DEBIAN)
def test_a_rule_leaves_it_alone_too(family, builder):
    with private_machine() as machine:
        program, *words = linked(family, builder)
        machine.add(machine.copy("/opt/app/mixer", program))
        machine.auto("enable")
        with machine.status_of("/opt/app/mixer", *words) as ask:
            assert is_partial(ask())
