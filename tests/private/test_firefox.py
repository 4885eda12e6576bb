"""Firefox's allocator, in a stand-in with its exports. scripts/firefox.py runs the real one."""

import pytest
from deploy.systems import obeying, succeed
from support import paths

from private.using import HINT, REPLACE, SYSTEM, User


def user_of(variant, tmp_path):
    name = "mozglue.so" if SYSTEM.is_linux else "mozglue.dll"
    return User(paths.BUILD / SYSTEM.name / "bin" / f"mozglue-{variant}" / name, tmp_path / "log")


@pytest.fixture
def user(tmp_path):
    return user_of("whole", tmp_path)


def test_it_is_served(user):
    with obeying(user.words(REPLACE)) as process:
        for scenario in ("firefox", "earlier", "apart", "shared-arena", "many-arenas"):
            process.order(scenario)
        if not SYSTEM.is_linux:
            process.order("reload")
        status = SYSTEM.status_of(process.pid)
    assert (status["state"], status["hint"], status["violations"]) == ("protected", None, 0)
    assert status["overrides"]["private_allocators"] == "replace" and status["allocations"] > 100000


@pytest.mark.parametrize(
    "settings", [("--profile", "sweep"), ("--profile", "fast", "--set", "wipe_on_free=on")]
)
@pytest.mark.parametrize("scenario", ["apart", "shared-arena"])
def test_it_is_served_under_other_settings(user, scenario, settings):
    user.succeeds(scenario, settings=(*REPLACE, *settings))


@pytest.mark.skipif(not SYSTEM.is_linux, reason="the core decides it")
def test_strict_serves_it_too(user):
    user.succeeds("firefox", settings=(*REPLACE, "--profile", "strict"))


@pytest.mark.skipif(SYSTEM.name == "win32", reason="it has too few addresses for so many")
def test_an_arena_too_many_stays_its_own(user):
    user.succeeds("too-many-arenas")


def test_a_failure_is_left_to_its_own_code(user):
    assert user.run("out-of-memory").returncode == 77


@pytest.mark.parametrize("kind", ["overflow", "double-free"])
def test_a_misuse_is_stopped_only_with_replace(user, kind):
    user.is_stopped(kind, kind, "malloc", "free")
    user.succeeds(kind, "malloc", "free", settings=())


def test_a_free_to_another_arena_is_stopped(user):
    user.is_stopped("wrong-heap", "wrong-arena")


def test_a_kept_allocator_gets_the_hint(user):
    status = user.status_after("unserved", settings=())
    assert (status["state"], status["reason"], status["hint"]) == ("partial", "private-allocator", HINT)


@pytest.mark.parametrize(
    ("variant", "settings", "cause"),
    [
        ("lacking", (), "it lacks moz_arena_realloc"),
        ("unknown", (), "its function moz_arena_free_sized is unknown"),
        ("whole", ("--profile", "fast"), "it poisons freed blocks"),
        ("whole", ("--profile", "compat"), "compat"),
    ],
)
def test_what_cannot_be_replaced_stays_whole(tmp_path, variant, settings, cause):
    user = user_of(variant, tmp_path)
    status = user.status_after("unserved", settings=(*REPLACE, *settings))
    assert (status["state"], status["reason"], status["hint"]) == ("partial", "private-allocator", None)
    assert cause in status["note"] and cause in user.log.read_text()


@pytest.mark.skipif(SYSTEM.is_linux, reason="only Windows can attach")
def test_it_is_served_after_an_attach(user):
    program = [SYSTEM.path(paths.program("family_user", SYSTEM.name)), SYSTEM.path(user.library)]
    with obeying([*SYSTEM.launcher, *program]) as process:
        process.order("unserved")
        succeed(*SYSTEM.command, "attach", str(process.pid), *REPLACE, "--set", "system_log=off")
        process.order("firefox")
        process.order("earlier")
        assert SYSTEM.status_of(process.pid)["reason"] == "late-attach"
