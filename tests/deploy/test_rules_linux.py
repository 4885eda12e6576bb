"""`secheap auto` and /etc/ld.so.preload, each test on a private machine of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import paths

from deploy.private_machine import AS_NOBODY, LIST, PACKAGE, RULES, SUBJECT, private_machine
from deploy.systems import succeed

FOLDER = "$LIB" if Path("/lib/ld-linux.so.2").exists() else "lib64"
ENTRY = f"/etc/secheap.preload/{FOLDER}/libsecheap.so\n"
LIBRARY = "/usr/lib/libsecheap.so"
QUIET = "SECHEAP_OPTIONS=system_log=off"
NARROW_LIBC = Path("/usr/lib/i386-linux-gnu/libc.so.6")


@pytest.fixture
def machine():
    with private_machine() as machine:
        yield machine


@pytest.fixture
def enabled(machine):
    machine.auto("enable")
    machine.add(SUBJECT)
    return machine


def import_rules(machine, rules, *flags):
    machine.file("/srv/rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
    return machine.run("secheap", "auto", "import", "/srv/rules.json", *flags)


def test_enable_a_rule_an_exclusion_the_kill_switch_and_disable_each_take_effect(machine):
    machine.add("/opt/*")
    assert (machine.protects(), machine.health()) == (False, {"/opt/*": "not-enabled"})
    machine.auto("enable")
    assert (machine.protects(), machine.health()) == (True, {"/opt/*": "ok"})
    assert machine.protects(*AS_NOBODY, SUBJECT)
    assert not machine.protects(machine.copy("/usr/bin/other"))

    machine.auto("add", SUBJECT, "--profile", "off")
    assert not machine.protects()
    machine.auto("remove", SUBJECT)
    assert machine.protects()

    machine.file("/etc/secheap/disabled").touch()
    assert (machine.protects(), machine.health()) == (False, {"/opt/*": "disabled"})
    machine.file("/etc/secheap/disabled").unlink()
    assert machine.protects()

    machine.auto("disable")
    assert (machine.protects(), machine.health()) == (False, {"/opt/*": "not-enabled"})
    assert not machine.file(LIST).exists() and not machine.file("/etc/secheap.preload").exists()


def test_enable_and_disable_keep_every_other_entry(machine):
    theirs = "# libsecheap.so is next\nlibm.so.6:libdl.so.2 \n\nlibrt.so.1\n"
    machine.file(LIST).write_text(theirs[:-1])
    for _ in range(2):
        machine.succeed(
            "sh", "-c", "umask 077; secheap auto enable; secheap auto add '*' --set system_log=off"
        )
        assert machine.file(LIST).read_text() == theirs + ENTRY
    assert machine.protects(*AS_NOBODY, SUBJECT)
    machine.auto("disable")
    assert machine.file(LIST).read_text() == theirs
    machine.file(LIST).write_text(f"libm.so.6 {LIBRARY}\n")
    machine.auto("enable")
    assert machine.file(LIST).read_text() == "libm.so.6 \n" + ENTRY


def test_the_most_exact_rule_wins_in_any_order(enabled):
    rules = [
        {"path": "*", "profile": "compat"},
        {"path": "/opt/*", "profile": "off"},
        {"path": "/opt/*/sub*t", "profile": "fast"},
        {"path": "/opt/app/subject*", "profile": "off"},
        {"path": SUBJECT, "profile": "strict"},
    ]
    for count, profile in enumerate(["compat", None, "fast", None, "strict"], 1):
        for order in (1, -1):
            enabled.file(RULES).write_text(json.dumps({"rules": rules[:count][::order]}))
            with enabled.status_of(SUBJECT) as status:
                assert status()["profile"] == profile


def test_a_rule_matches_the_kernels_path_and_not_a_name(enabled):
    other = enabled.copy("/opt/other")
    enabled.succeed("ln", "-s", SUBJECT, "/opt/link")
    enabled.succeed("ln", "-s", "app", "/opt/linked")
    assert enabled.protects("/opt/link")
    assert not enabled.protects("bash", "-c", f'exec -a {SUBJECT} {other} "$@"', "-")
    assert enabled.add("/opt/link") == f"unchanged: {SUBJECT}\n"
    assert enabled.add("/opt/linked/*") == "added: /opt/app/*\n"
    enabled.file(RULES).write_text('{"rules": [{"path": "/opt/link"}]}')
    assert enabled.health() == {"/opt/link": "stale"}
    enabled.auto("remove", "/opt/link")


@pytest.mark.parametrize("name", ["systemd", "sudo", "dpkg", "apt-get", "secheap"])
def test_a_star_skips_what_a_repair_needs(enabled, name):
    program = enabled.copy(f"/opt/{name}")
    enabled.add("*")
    assert not enabled.protects(program)
    enabled.add(program)
    assert enabled.protects(program)


def test_a_star_skips_the_first_process_whatever_its_name(enabled):
    enabled.add("*")
    first = ["unshare", "--pid", "--fork", "--mount-proc"]
    assert not enabled.protects(*first, enabled.copy("/opt/other"))
    assert enabled.protects(*first, SUBJECT)


def test_the_variable_goes_on_top_of_a_rule_except_with_privilege(enabled):
    enabled.add(SUBJECT, "--profile", "fast", "--set", "stack_depth=4")
    start = ["SECHEAP_OPTIONS=on_violation=log:stack_depth=2", *AS_NOBODY, SUBJECT]
    with enabled.status_of(*start) as status:
        assert status()["overrides"] == {"on_violation": "log", "stack_depth": 2, "system_log": "off"}
        assert status()["profile"] == "fast"
    enabled.file(SUBJECT).chmod(0o4755)
    with enabled.status_of(*start) as status:
        assert status()["overrides"] == {"stack_depth": 4, "system_log": "off"}
    assert enabled.protects(*start)
    assert not enabled.protects(*AS_NOBODY, enabled.copy("/opt/other", mode=0o4755))


@pytest.mark.skipif(not NARROW_LIBC.exists(), reason="needs a 32-bit glibc")
def test_a_32_bit_program_prints_no_error(machine):
    before = machine.run(NARROW_LIBC)
    machine.auto("enable")
    machine.add("*")
    after = machine.run(NARROW_LIBC)
    assert (after.returncode, after.stdout, after.stderr) == (0, before.stdout, "")
    machine.file("/etc/secheap.preload/lib/i386-linux-gnu/libsecheap.so").unlink()
    assert "cannot be preloaded" in machine.run(NARROW_LIBC).stderr


def test_a_library_that_is_asked_for_works_as_it_does_without_rules(enabled):
    enabled.succeed("cp", "-r", paths.DIST / "linux", "/opt/second")
    source = Path(__file__).with_name("consumer") / "asking.c"
    enabled.succeed("cc", source, "-o", "/opt/linked", "-lsecheap")
    enabled.auto("add", "*", "--profile", "off")
    enabled.add(SUBJECT, "--profile", "strict")
    for _ in range(2):
        enabled.succeed(QUIET, "/opt/linked")
        for start in [f"LD_PRELOAD={LIBRARY}"], ["secheap", "run"], ["/opt/second/bin/secheap", "run"]:
            assert enabled.protects(QUIET, *start, SUBJECT)
            with enabled.status_of(*start, SUBJECT) as status:
                assert (status()["state"], status()["profile"]) == ("protected", "balanced")
        enabled.file("/etc/secheap/disabled").touch()


def test_another_copy_does_not_take_the_machines_for_an_allocator(enabled):
    """It would hand on a pointer that no heap knows."""
    enabled.copy("/opt/libsecheap.so", paths.LIBRARY)
    assert (
        "secheap: invalid-free" in enabled.run(QUIET, "LD_PRELOAD=/opt/libsecheap.so", SUBJECT, "wild").stderr
    )


def test_a_program_without_a_rule_is_left_as_it_was(machine, tmp_path):
    (tmp_path / "plugin.cpp").write_text("""
        #include <cstdio>
        void* operator new(size_t) { static long block; std::puts("its own"); return &block; }
        int* volatile kept = new int;""")
    succeed("c++", "-shared", "-fPIC", tmp_path / "plugin.cpp", "-o", machine.file("/opt/plugin.so"))
    program = """
        import ctypes, os
        ctypes.CDLL('/opt/plugin.so')
        print(sorted(os.environ), os.listdir('/proc/self/fd'), open('/proc/sysvipc/shm').read())
        print([line for line in open('/proc/self/status') if line.startswith(('SigCgt', 'SigBlk'))])"""
    words = ["python3", "-c", "if True:" + program]
    before = machine.succeed(*words)
    machine.auto("enable")
    machine.add(SUBJECT)
    assert machine.succeed(*words) == before
    assert "its own" in before


def test_a_broken_file_stops_no_program_and_applies_no_rule(enabled):
    whole = json.dumps({"version": 1, "rules": [{"path": "*"}, {"path": "/opt/\u00e9", "profile": "off"}]})
    damaged = [whole[:length] for length in range(0, len(whole), 7)] + [
        whole[:-1],
        whole + "\0",
        whole.replace("profile", "profle"),
        whole.replace("1", "2"),
        '{"rules": [{"path": "*", "comment": ' + "[" * 500_000,
        whole + " " * (1 << 20),
    ]
    for text in damaged:
        enabled.file(RULES).write_text(text)
        assert not enabled.protects(), text[:100]
    for words in (["list"], ["add", SUBJECT]):
        result = enabled.run("secheap", "auto", *words)
        assert (result.returncode, "limit of 1 MiB" in result.stderr) == (1, True)
    with enabled.status_of(SUBJECT) as status:
        assert status()["reason"] == "rules-ignored"

    rules = [{"path": SUBJECT, "options": {"system_log": False}}]
    assert import_rules(enabled, rules, "--check").stdout == f"damaged: {RULES}\nmissing: {SUBJECT}\n"
    assert import_rules(enabled, rules, "--replace").returncode == 0
    assert enabled.protects()
    assert enabled.file(RULES + ".broken").read_text() == damaged[-1]
    enabled.file(RULES).unlink()
    os.mkfifo(enabled.file(RULES))
    assert not enabled.protects()


def test_a_bad_option_in_a_rule_costs_only_itself(enabled):
    enabled.file(RULES).write_text(
        json.dumps({"rules": [{"path": SUBJECT, "options": {"canary": 1, "system_log": False}}]})
    )
    result = enabled.run(SUBJECT, "bug")
    assert f"{RULES}: unknown option 'canary'" in result.stderr
    assert "secheap: double-free" in result.stderr


def test_a_file_that_was_saved_by_hand_reads_like_a_clean_one(enabled):
    program = enabled.copy('/opt/é "😀"\\/subject')
    options = {"System_Log": False, "Stack_Depth": 4, "exclude": 'a:"é"', "canaries": None}
    rule = {"Comment": [{"by": "me"}], "Options": options, "Profile": "Fast", "Path": program}
    for encoding, only_ascii in [
        ("utf-8", True),
        ("utf-8", False),
        ("utf-16-le", False),
        ("utf-16-be", False),
    ]:
        text = json.dumps({"Rules": [rule], "Version": "1"}, indent="\t", ensure_ascii=only_ascii)
        enabled.file(RULES).write_text("\ufeff" + text, encoding, newline="\r\n")
        assert enabled.health() == {program: "ok"}
        with enabled.status_of(program) as status:
            assert status()["overrides"] == {"exclude": 'a:"é"', "stack_depth": 4, "system_log": "off"}
            assert status()["profile"] == "fast"


@pytest.mark.parametrize(
    "change",
    [
        f"chown nobody {RULES}",
        f"chmod g+w {RULES}",
        "chown nobody /etc/secheap",
        "chmod 1777 /etc/secheap",
        f"mv {RULES} /srv && ln -s /srv/rules.json {RULES}",
    ],
)
def test_only_roots_files_are_trusted(enabled, change):
    enabled.succeed("sh", "-c", change)
    assert not enabled.protects()
    for words in (["list"], ["add", SUBJECT]):
        result = enabled.run("secheap", "auto", *words)
        assert (result.returncode, "root can change" in result.stderr) == (1, True)
    enabled.auto("disable")
    assert not enabled.file(LIST).exists()


def test_each_refusal_gives_its_reason_and_changes_nothing(machine):
    machine.succeed("cp", "-r", paths.DIST / "linux", "/opt/theirs")
    machine.succeed("chown", "nobody", "/opt/theirs")
    machine.succeed("cp", "-r", paths.DIST / "linux", "/opt/damaged")
    library = machine.file("/opt/damaged/lib/libsecheap.so")
    library.write_bytes(library.read_bytes().replace(b"getauxval", b"getabsent"))
    for reason, words in [
        ("root's rights", [*AS_NOBODY, "secheap", "auto", "enable"]),
        ("root's rights", [*AS_NOBODY, "secheap", "auto", "disable"]),
        ("root's rights", [*AS_NOBODY, "secheap", "auto", "add", SUBJECT]),
        ("other users can change '/opt/theirs'", ["/opt/theirs/bin/secheap", "auto", "enable"]),
        ("trial start", ["/opt/damaged/bin/secheap", "auto", "enable"]),
        ("no such program", ["secheap", "auto", "add", "/opt/none"]),
        ("it is a folder", ["secheap", "auto", "add", "/opt"]),
        ("SecHeap's own", ["secheap", "auto", "add", "/usr/bin/secheap"]),
        ("not UTF-8", ["secheap", "auto", "add", "/opt/\udcff*"]),
        ("there is no rule", ["secheap", "auto", "remove", SUBJECT]),
    ]:
        result = machine.run(*words)
        assert (result.returncode, reason in result.stderr) == (1, True), result
    result = import_rules(machine, [{"path": SUBJECT}, {"path": "C:\\app.exe"}])
    assert (result.returncode, 'rule 2: "path" must be a full path' in result.stderr) == (2, True)
    assert [path for path in (LIST, RULES, "/etc/secheap.preload") if machine.file(path).exists()] == []


def test_a_library_in_roots_private_folder_serves_other_users_too(machine):
    machine.succeed("cp", "-r", paths.DIST / "linux", "/opt/private")
    machine.file("/opt/private").chmod(0o700)
    machine.succeed("/opt/private/bin/secheap", "auto", "enable")
    machine.add(SUBJECT)
    assert machine.protects(*AS_NOBODY, SUBJECT)


def test_check_finds_drift_and_import_mends_it(enabled):
    static = enabled.copy("/opt/static", paths.program("launch_probe_static"))
    assert "statically linked" in enabled.run("secheap", "auto", "add", static).stderr
    assert enabled.health() == {SUBJECT: "ok", static: "unsupported"}
    enabled.auto("remove", static)
    rules = json.loads(enabled.auto("list", "--json"))["rules"]
    enabled.succeed(*AS_NOBODY, "secheap", "auto", "import", RULES, "--check", "--replace")
    assert import_rules(enabled, rules, "--check", "--replace").returncode == 0

    enabled.add(SUBJECT, "--audit")
    enabled.add("/usr/*")
    enabled.file(LIST).write_text("")
    assert set(enabled.health().values()) == {"removed"}
    result = import_rules(enabled, rules, "--check", "--replace")
    assert (result.returncode, result.stdout) == (1, f"damaged: {LIST}\ndiffers: {SUBJECT}\nextra: /usr/*\n")
    import_rules(enabled, rules, "--replace")
    assert (enabled.health(), enabled.protects()) == ({SUBJECT: "ok"}, True)


def test_commands_at_the_same_time_lose_no_rule(enabled):
    enabled.succeed("sh", "-c", 'for n in $(seq 20); do secheap auto add "/opt/$n/*" & done; wait')
    assert len(enabled.health()) == 21


def test_the_last_of_1000_rules_applies_and_there_is_no_room_for_more(enabled):
    assert import_rules(enabled, [{"path": f"/opt/{number}/*"} for number in range(999)]).returncode == 0
    assert enabled.protects()
    assert "limit of 1,000 rules" in enabled.run("secheap", "auto", "add", "/usr/*").stderr


def test_a_rule_file_of_the_first_release_opens_whole(machine):
    rules = json.loads((Path(__file__).with_name("released") / "rules.json").read_text())["rules"]
    for number, rule in enumerate(rules):
        rule["path"] = machine.copy(f"/opt/{number}")
    rules[0]["options"]["log_path"] = "/srv/events.jsonl"
    machine.auto("enable")
    import_rules(machine, rules)
    assert json.loads(machine.auto("list", "--json"))["rules"] == rules


def test_status_all_says_why_a_process_is_not_protected(machine):
    with machine.status_of(SUBJECT) as early:
        for reason, change in [
            ("no-rule", "true"),
            ("not-enabled", "secheap auto add '/opt/*'"),
            ("needs-restart", "secheap auto enable"),
            ("disabled", "touch /etc/secheap/disabled"),
            ("excluded", f"rm /etc/secheap/disabled; secheap auto add {SUBJECT} --profile off"),
        ]:
            machine.succeed("sh", "-c", change)
            assert (early()["state"], early()["reason"]) == ("unprotected", reason)
        assert "unprotected (excluded)" in machine.succeed("secheap", "status", "--all")
        assert machine.succeed("secheap", "status") == "No protected processes.\n"
    machine.copy("/opt/sudo")
    machine.copy("/opt/quiet")
    own_etc = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /etc; exec "$0" "$1"']
    for state, reason, words in [
        ("protected", None, ["/opt/quiet"]),
        ("unprotected", "excluded", [SUBJECT]),
        ("unprotected", "excluded", ["SECHEAP_OPTIONS=exclude=quiet", "/opt/quiet"]),
        ("unprotected", "essential", ["/opt/sudo"]),
        ("unprotected", "other-root", [*own_etc, "/opt/quiet"]),
        ("unknown", "unpublished", ["SECHEAP_OPTIONS=publish_status=off", "/opt/quiet"]),
    ]:
        with machine.status_of(*words) as status:
            assert (status()["state"], status()["reason"]) == (state, reason)
    with machine.status_of("/opt/quiet", asker=AS_NOBODY) as status:
        assert (status()["state"], status()["reason"]) == ("unknown", "access-denied")
    with machine.status_of(machine.copy("/opt/static", paths.program("deploy_subject_static"))) as status:
        assert (status()["reason"], status()["note"]) == ("unsupported", "the program is statically linked")


def older_package(folder):
    """One that knows nothing of rules, and whose library would protect every program."""
    succeed("dpkg-deb", "--raw-extract", PACKAGE, folder / "older")
    for name in ("prerm", "postrm", "md5sums"):
        (folder / "older/DEBIAN" / name).unlink()
    shutil.copy("/bin/true", folder / "older/usr/bin/secheap")
    subprocess.run(["dpkg-deb", "-Znone", "--build", folder / "older"], check=True, capture_output=True)
    return folder / "older.deb"


def test_an_upgrade_keeps_it_and_removing_the_package_undoes_it(tmp_path):
    with private_machine(unpack=False) as machine:
        machine.file(LIST).write_text("libm.so.6\n")
        for leave in (["--remove", "secheap"], ["--install", older_package(tmp_path)]):
            machine.succeed("dpkg", "--no-triggers", "--install", PACKAGE)
            machine.auto("enable")
            machine.add(SUBJECT)
            machine.succeed("dpkg", "--no-triggers", "--install", PACKAGE)
            assert machine.protects()
            assert machine.run("dpkg", "--no-triggers", *leave).stderr == ""
            assert (machine.protects(), machine.file(LIST).read_text()) == (False, "libm.so.6\n")
            assert machine.file(RULES).exists() and not machine.file("/etc/secheap.preload").exists()
        machine.succeed("dpkg", "--no-triggers", "--install", PACKAGE)
        machine.succeed("dpkg", "--no-triggers", "--purge", "secheap")
        assert not machine.file("/etc/secheap").exists()
