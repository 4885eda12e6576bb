"""The benchmark's arithmetic and checks. Nothing here depends on how fast anything runs."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from support import paths

from bench.harness import allocators, chart, entropy, measure, misuses, rounds, summary
from bench.harness.allocators import BASELINE
from bench.harness.workloads import Group, View, Workload


def results(view, **times):
    cells = {
        allocator: {
            name: rounds.Cell([{"time": t} for t in samples]) for name, samples in by_workload.items()
        }
        for allocator, by_workload in times.items()
    }
    return rounds.Results(Group("g", "G", [], view), cells)


def test_ratios_are_taken_within_a_round():
    drifting = results(
        View.RATIO, system={"a": [1, 2, 4], "b": [1, 1, 1]}, x={"a": [2, 4, 99], "b": [8, 8, 8]}
    )
    assert summary.figures(drifting, "time")["x"] == pytest.approx({"a": 2, "b": 8, "geomean": 4})


def test_a_failure_leaves_no_mean():
    failed = results(View.RATIO, system={"a": [1], "b": [1]}, x={"a": [2], "b": []})
    failed.cells["x"]["b"].failure = "crashed"
    assert summary.figures(failed, "time")["x"] == {"a": 2, "b": None, "geomean": None}


def test_growth_compares_an_allocator_with_itself():
    grown = results(View.GROWTH, system={"a": [1], "a-x10": [10]}, x={"a": [3], "a-x10": [36]})
    assert summary.figures(grown, "time") == {"system": {"a": 10}, "x": {"a": 12}}


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        ('echo "$LD_PRELOAD"', "differs"),
        ('echo "$LD_PRELOAD" >&2', "printed"),
        ('[ -z "$LD_PRELOAD" ]', "exit code 1"),
    ],
)
def test_a_run_that_disagrees_is_not_counted(script, failure):
    group = Group("g", "G", [Workload("w", ["sh", "-c", script])])
    cells = rounds.run_group(group, [BASELINE, allocators.parse("scudo")], 1).cells
    assert cells["system"]["w"].failure is None
    assert failure in cells["scudo"]["w"].failure


def test_peak_memory_is_the_programs_own():
    def peak(*command):
        return measure.run(Workload("w", list(command)), BASELINE).sample["memory"] / 2**20

    assert peak("true") < 4
    assert 64 < peak("dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1") < 70


def test_the_command_writes_its_results(tmp_path):
    command = [
        paths.SOURCE / "bench/run",
        "--no-build",
        "-g",
        "startup",
        "-a",
        "scudo",
        "-r",
        "1",
        "-o",
        tmp_path,
    ]
    assert "| scudo" in subprocess.check_output(command, text=True)
    runs = json.loads((tmp_path / "results.json").read_text())["groups"]["startup"]["runs"]
    assert list(runs) == ["system", "system again", "scudo"]


def test_misuses_are_counted_under_the_given_allocator():
    assert 0 < misuses.count_stopped(BASELINE) < len(misuses.cases())
    assert misuses.count_stopped(allocators.parse("balanced")) == len(misuses.cases())


def test_names_stay_text_in_the_chart():
    svg = chart.render([chart.Point("<a&b>", 1.0, 3, ours=False), chart.Point("c", 1.3, 4, ours=True)], 4)
    assert "<a&b> (3)" in [element.text for element in ElementTree.fromstring(svg)]


def test_predictability():
    assert entropy.predictability([0, 16, 32, 48]) == (0, 1)
    assert entropy.predictability([0, 1, 3, 6, 10]) == (2, 4)


def test_reuse_chances():
    chances, soonest = entropy.reuse_chances([index % 100 for index in range(70000)])
    assert (chances[:3], soonest) == ([0, 0, 1], 100)
