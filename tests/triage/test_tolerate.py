"""A tolerated bug is contained and counted. One that cannot be, and any other bug, stops the program."""

import shutil

import pytest
from support.choices import long_but

from triage.hosting import HAS_ALIASES, PLUGIN, TARGET

SECURE = ["fast", "balanced", "sweep", *["strict"] * HAS_ALIASES]
CHECKED = SECURE[1:]
SLOT, SPAN, LONE = 46, 200000, 3000000


def each_of(profiles):
    """Each start under Wine is slow."""
    return pytest.mark.parametrize(
        "profile", long_but(profiles if TARGET == "linux" else ["balanced"], profiles)
    )


def tolerating(kind, profile="balanced"):
    return "--profile", profile, "--tolerate", f"{kind}@{PLUGIN.name}"


def churn(size, profile):
    """Enough to pass every quarantine, and to make several sweeps."""
    rounds = {SLOT: 300000, SPAN: 400, LONE: 100}[size]
    return f"churn {min(rounds, 3000) if profile == 'strict' else rounds} {size}"


def need_private_pages(profile, size):
    if TARGET != "linux" and (profile, size) == ("strict", SLOT):
        pytest.skip("Wine does not copy a view's page on a write")


@each_of(SECURE)
def test_the_plugins_overflow_is_tolerated_and_the_hosts_is_stopped(host, profile):
    outcome = host("times - 50 plugin overflow 46 own overflow 46", *tolerating("overflow", profile))
    assert outcome.code != 0 and outcome.output == []
    assert outcome.actions == [("audited", "overflow"), ("blocked", "overflow")]
    assert [(e["tolerated"], e["count"]) for e in outcome.events] == [(True, 50), (False, 1)]
    assert outcome.errors.count("carries on: the bug is tolerated") == 1


def test_without_an_entry_for_it_the_plugin_is_stopped(host):
    for entry in ("overflow@other.so", f"double-free@{PLUGIN.name}", "0123456789abcdef"):
        assert host("plugin overflow 46", "--tolerate", entry).actions == [("blocked", "overflow")]


@pytest.mark.parametrize(
    "entry", ["OVERFLOW@*", "*@triage_plug?n.*", " 0123456789abcdef ; overflow@triage_plugin*"]
)
def test_either_half_may_be_a_wildcard(host, entry):
    assert host("plugin overflow 46", "--set", f"tolerate={entry}").ran_on


@pytest.mark.parametrize("size", [SLOT, SPAN, LONE])
@each_of(SECURE)
def test_an_overflowed_block_is_never_reused(host, profile, size):
    outcome = host(f"plugin overflow {size} {churn(size, profile)}", *tolerating("overflow", profile))
    assert outcome.ran_on, outcome


def test_a_sound_block_is_reused(host):
    assert (
        "reused"
        in host(
            f"plugin inner-free 46 own double-free 46 {churn(SLOT, '')}",
            "--tolerate",
            "invalid-free@triage*,double-free@triage*",
        ).output
    )


@pytest.mark.parametrize("size", [SLOT, SPAN, LONE])
@each_of(["compat", *CHECKED])
def test_a_block_that_was_written_after_its_free_is_never_reused(host, profile, size):
    need_private_pages(profile, size)
    steps = (
        f"plugin write-freed {size} {churn(size, profile)} {churn(SLOT if size == SPAN else SPAN, profile)}"
    )
    outcome = host(steps, *tolerating("use-after-free", profile))
    assert outcome.ran_on, outcome
    assert [(event["action"], event["count"]) for event in outcome.events] == [("audited", 1)]


@each_of(["compat", *CHECKED])
def test_the_hosts_write_after_free_is_still_stopped(host, profile):
    outcome = host("plugin write-freed 46 own write-freed 46", *tolerating("use-after-free", profile))
    assert outcome.actions[-1] == ("blocked", "use-after-free")
    assert outcome.events[-1]["module"] != PLUGIN.name


@pytest.mark.parametrize("size", [SLOT, SPAN, LONE])
@each_of(CHECKED)
def test_a_copy_to_a_freed_block_is_one_event(host, profile, size):
    need_private_pages(profile, size)
    [found] = host(f"plugin copy-to-freed {size}", "--profile", profile).events
    outcome = host(
        f"plugin copy-to-freed {size} {churn(size, profile)}",
        "--profile",
        profile,
        "--tolerate",
        found["signature"],
    )
    assert outcome.ran_on and len(outcome.events) == 1, outcome


@each_of(["compat", *SECURE])
def test_a_bad_free_is_skipped(host, profile):
    outcome = host("plugin double-free 46 plugin inner-free 100 churn 2000 100", *tolerating("*", profile))
    assert outcome.code == 0 and "dirty" not in outcome.output
    assert outcome.actions == [("audited", "double-free"), ("audited", "invalid-free")]


@each_of(CHECKED)
def test_a_copy_may_stay_within_its_slot(host, profile):
    outcome = host("plugin over-read 1 plugin copy 46 churn 3000 46", *tolerating("*", profile))
    assert outcome.ran_on
    assert outcome.actions == [("audited", "over-read"), ("audited", "overflow")]


@pytest.mark.parametrize(
    "bug",
    ["long-copy 46", "over-read 5000", "long-overflow 46", f"long-overflow {LONE}", "copy-then-more 46"],
)
@each_of(CHECKED)
def test_what_leaves_its_slot_is_stopped(host, profile, bug):
    outcome = host(f"plugin {bug}", *tolerating("*", profile))
    assert outcome.code != 0 and outcome.output == []
    assert (outcome.events[-1]["action"], outcome.events[-1]["containable"]) == ("blocked", False)
    assert "cannot be contained" in outcome.errors


def test_a_signature_covers_its_bug_alone(host):
    [found] = host("plugin overflow 46").events
    outcome = host("plugin overflow 100 plugin other-overflow 46", "--tolerate", found["signature"].upper())
    assert outcome.actions == [("audited", "overflow"), ("blocked", "overflow")]
    assert outcome.events[0]["signature"] == found["signature"]


@each_of(CHECKED)
def test_a_neighbour_leaves_a_signatures_overflow_to_its_own_free(host, profile):
    settings = "--profile", profile
    [found] = host("plugin crowded-overflow 46", *settings, "--set", "neighbour_checks=off").events
    assert host("plugin crowded-overflow 46", *settings).events[0]["noticed"] == "a neighbour's free"
    assert host("plugin crowded-overflow 46", *settings, "--tolerate", found["signature"]).ran_on
    assert host("own kept-overflow 46", *settings, "--tolerate", found["signature"]).actions == [
        ("blocked", "overflow")
    ]


def test_a_neighbours_finding_goes_to_the_module_that_made_the_block(host):
    outcome = host("plugin kept-overflow 46 own kept-overflow 46", *tolerating("overflow"))
    assert (outcome.actions, outcome.output) == ([("audited", "overflow"), ("blocked", "overflow")], [])


@pytest.mark.parametrize("stage", [[], ["--audit"], ["--rehearse"]])
def test_the_entry_from_each_stage_serves_enforcement(host, stage):
    steps = "plugin write-freed 46 plugin overflow 46"
    host(steps if stage else "plugin write-freed 46", *stage)
    entries = [word for row in host.summary() for word in ("--tolerate", row["tolerate"])]
    assert host(steps if stage else "plugin write-freed 46", *entries).ran_on
    assert host("plugin write-freed 46", *entries, "--set", "sample_rate=1").ran_on
    if "--rehearse" in stage:
        assert host("plugin other-write-freed 46", *entries).actions == [("blocked", "use-after-free")]


def test_an_unloaded_plugin_is_still_known(host):
    outcome = host("plugin write-freed 46 unload - 0", *tolerating("use-after-free"))
    assert outcome.ran_on
    assert outcome.events[0]["freed_at"][-1]["module"] and outcome.events[0]["module"] == PLUGIN.name


def test_another_plugin_at_the_same_address_is_not_covered(host, system, tmp_path):
    twin = system.path(shutil.copy(PLUGIN, tmp_path / f"twin{PLUGIN.suffix}"))
    steps = [
        *["plugin", "overflow", "46", "unload", "-", "0", "load"],
        twin,
        *["0", "plugin", "overflow", "46"],
    ]
    assert host(steps, *tolerating("overflow")).actions == [("audited", "overflow"), ("blocked", "overflow")]


def test_a_malformed_entry_is_refused_by_name(host):
    outcome = host("", "--tolerate", "overflow@a.so", "--tolerate", "overfow@b.so")
    assert (outcome.code, outcome.output) == (125, [])
    assert "'overfow@b.so'" in outcome.errors


@pytest.mark.skipif(TARGET == "win32", reason="strict needs 64 bits")
@pytest.mark.parametrize(
    ("use", "kind"),
    [("read", "over-read"), ("write", "overflow"), ("free-twice", "double-free"), ("none", None)],
)
def test_any_access_to_an_empty_block_faults_under_strict(host, use, kind):
    outcome = host(f"empty {use} 0", "--profile", "strict")
    assert [(e["kind"], e["size"], e["offset"]) for e in outcome.events] == [(kind, 0, 0)] * bool(kind)
    assert outcome.output == ["done"] * (not kind)
