"""The command line and the settings, which both systems share."""

import re

import pytest
from support import paths

from launch.common import assert_one_line, run


def secheap(*words, **options):
    return run(paths.COMMAND, *words, **options)


def options_given(*settings, **options):
    result = secheap("run", *settings, "--", "printenv", "SECHEAP_OPTIONS", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.removesuffix("\n")


def test_version_and_help():
    assert re.fullmatch(r"secheap \d+\.\d+\.\d+\n", secheap("--version").stdout)
    assert {"run", "options"} <= set(secheap("--help").stdout.split())
    result = secheap("run", "--help")
    assert result.returncode == 0
    assert "-- PROGRAM" in result.stdout
    assert "--set KEY=VALUE" in result.stdout


def test_options_shows_each_profile():
    rows = {line.split()[0]: line.split()[1:] for line in secheap("options").stdout.splitlines()}
    assert rows["OPTION"][:4] == ["compat", "fast", "balanced", "strict"]
    assert rows["heap"][:4] == ["system", "secure", "secure", "secure"]
    assert rows["children"][-1] == "[all|same-image|none]"


def test_the_reference_names_every_option():
    reference = (paths.SOURCE / "docs/options.md").read_text()
    names = [line.split()[0] for line in secheap("options").stdout.splitlines()[1:]]
    assert [name for name in names if f"`{name}`" not in reference] == []


@pytest.mark.parametrize(
    ("words", "code", "phrase"),
    [
        ([], 2, "name a command"),
        (["rnu"], 2, "no command 'rnu'"),
        (["options", "extra"], 2, "extra"),
        (["attach", "1"], 2, "only on Windows"),
        (["run"], 125, "name a program"),
        (["run", "--"], 125, "name a program"),
        (["run", "--bogus", "--", "true"], 125, "--bogus"),
        (["run", "--profile", "--", "true"], 125, "--profile"),
        (["run", "--profile", "turbo", "--", "true"], 125, "compat|fast|balanced|strict"),
        (["run", "--profile", "", "--", "true"], 125, "compat|fast|balanced|strict"),
        (["run", "--profile", "fast:canaries=off", "--", "true"], 125, "'profile'"),
        (["run", "--set", "canaries", "--", "true"], 125, "KEY=VALUE"),
        (["run", "--set", "no\x1b\npe=1", "--", "true"], 125, "unknown option"),
        (["run", "--set", "stack_depth=-1", "--", "true"], 125, "'stack_depth'"),
        (["run", "--set", "exclude=" + "x" * 100000, "--", "true"], 125, "longer than"),
    ],
)
def test_a_bad_command_line_gets_one_line(words, code, phrase):
    assert_one_line(secheap(*words), code, phrase)


def test_a_bad_variable_is_named():
    result = secheap("run", "true", env={"SECHEAP_OPTIONS": "exclude='open"})
    assert_one_line(result, 125, "SECHEAP_OPTIONS", "closing quote")


def test_flags_go_over_the_variable():
    given = options_given(
        "--profile=fast", "--audit", env={"SECHEAP_OPTIONS": "profile=strict:stack_depth=3"}
    )
    assert given == "profile=fast:on_violation=log:stack_depth=3"


def test_a_value_stays_text():
    assert (
        options_given("--set", 'exclude=[a,b]:canaries="0"')
        == 'profile=balanced:exclude="[a,b]:canaries=""0"""'
    )
    assert options_given("--set", "exclude=a", "--set", "exclude=") == "profile=balanced"


def test_a_relative_log_stays_where_the_user_is(tmp_path):
    assert options_given("--set", "log_path=log", cwd=tmp_path) == f"profile=balanced:log_path={tmp_path}/log"


def test_lost_output_is_an_error():
    assert_one_line(run("sh", "-c", '"$0" options >/dev/full', paths.COMMAND), 1, "standard output")
