"""`events --sarif`, and the CI job of the manual."""

import json
import os
import re

import pytest
from deploy.systems import run, succeed
from support import paths

from triage.hosting import PLUGIN, PROGRAM
from triage.logs import FRAME, event, lines


@pytest.fixture
def sarif(system):
    def convert(*events, filters=()):
        log = json.loads(succeed(*system.command, "events", "--sarif", *filters, "-", input=lines(*events)))
        assert log["version"] == "2.1.0"
        [only_run] = log["runs"]
        return only_run

    return convert


def place_of(result):
    place = result["locations"][0]["physicalLocation"]
    return place["artifactLocation"]["uri"], place.get("region", {}).get("startLine")


def test_no_events_give_an_empty_run(sarif):
    empty = sarif()
    assert (empty["results"], empty["tool"]["driver"]["name"]) == ([], "SecHeap")


def test_each_signature_is_one_result_with_its_rule(sarif):
    other = event(signature="00000000000000bb", kind="double-free", freed_at=[FRAME], tolerated=True)
    found = sarif(event(count=3), other, event(host="web2"))
    rules = found["tool"]["driver"]["rules"]
    assert [
        (
            rules[r["ruleIndex"]]["id"],
            r["ruleId"],
            r["occurrenceCount"],
            len(r["stacks"]),
            len(r["suppressions"]),
        )
        for r in found["results"]
    ] == [("overflow", "overflow", 4, 1, 0), ("double-free", "double-free", 1, 2, 1)]
    assert found["results"][0]["fingerprints"] == {"signature/v1": "00000000000000aa"}
    assert place_of(found["results"][0]) == ("file:///opt/app/plugin.so", None)
    assert len(sarif(event(), other, filters=["--kind", "double-free"])["results"]) == 1


def test_uris_are_encoded(sarif):
    uris = {
        "/src/a b/../é#%\\.c": "file:///src/%C3%A9%23%25%5C.c",
        "C:\\My Code\\a.c": "file:///C:/My%20Code/a.c",
        "\\\\?\\C:\\a.c": "file:///C:/a.c",
        "\\\\server\\share\\a.c": "file://server/share/a.c",
        "./src/a:b.c": "src/a%3Ab.c",
    }
    events = [
        event(signature=str(n), frames=[FRAME | {"file": file, "line": 3}]) for n, file in enumerate(uris)
    ]
    assert [place_of(result) for result in sarif(*events)["results"]] == [(uri, 3) for uri in uris.values()]


def test_the_location_is_the_programs_own_line(sarif):
    header, own, unrelated = (
        FRAME | {"function": "f", "file": file, "line": 7} for file in ("/usr/include/vector", "/a.c", "/b.c")
    )
    late = event(noticed="exit", frames=[unrelated], allocated_at=[header, own])
    assert place_of(sarif(event(), late)["results"][0]) == ("file:///a.c", 7)


def test_the_fingerprint_of_names_outlasts_a_build(sarif):
    builds = [event(signature=n, frames=[FRAME | {"function": "f", "offset": f"0x{n}"}]) for n in "12"]
    assert len({result["partialFingerprints"]["functions/v1"] for result in sarif(*builds)["results"]}) == 1


def test_only_one_format_can_be_chosen(system):
    assert run(*system.command, "events", "--sarif", "--json", "-").returncode == 2


@pytest.mark.parametrize(
    ("steps", "code", "kinds"), [("", 0, []), ("own double-free 40", 99, ["double-free"])]
)
def test_the_manuals_job(system, tmp_path, steps, code, kinds):
    if not system.is_linux:
        pytest.skip("the job is a shell script")
    [job] = re.findall(r"```sh\n(.*?)```", (paths.SOURCE / "docs/testing.md").read_text(), re.S)
    (tmp_path / "Makefile").write_text(f"check:\n\t-{PROGRAM} {PLUGIN} {steps}\n")
    environment = {
        "PATH": f"{paths.COMMAND.parent}:{os.environ['PATH']}",
        "SECHEAP_OPTIONS": "system_log=off",
    }
    result = run("sh", "-ec", job, cwd=tmp_path, env=environment)
    assert result.returncode == code, result.stderr
    results = json.loads((tmp_path / "heap.sarif").read_text())["runs"][0]["results"]
    assert [each["ruleId"] for each in results] == kinds
    assert all(place_of(each)[0].endswith("triage/bugs.h") for each in results)
