"""What the strict profile spends, and what it does when something runs out."""

import json
from pathlib import Path

import pytest
from strict.running import FALLBACK, needs_light_guards, run
from support import paths

BLOCKS = paths.program("strict_blocks")


def test_spent_addresses_give_one_visible_fallback(tmp_path):
    log = tmp_path / "events"
    outcome = run("prlimit", f"--as={1 << 30}", BLOCKS, "outlast", 100_000, options=f"log_path={log}")
    assert outcome.err.count(FALLBACK) == 1 and "addresses" in outcome.err
    assert outcome.is_stopped("use-after-free", "access")
    assert [json.loads(line)["kind"] for line in log.read_text().splitlines()] == [
        "fallback",
        "use-after-free",
    ]


@pytest.mark.skipif(int(Path("/proc/sys/vm/max_map_count").read_text()) > 65530, reason="the limit is raised")
def test_spent_mappings_give_one_visible_fallback():
    outcome = run(BLOCKS, "outlast", 70_000, 1, options="guard_method=mprotect")
    assert outcome.err.count(FALLBACK) == 1 and "mappings" in outcome.err
    assert outcome.is_stopped("use-after-free", "access")


def test_an_absurd_request_is_no_reason_to_fall_back():
    outcome = run(BLOCKS, "too-much")
    assert FALLBACK not in outcome.err
    assert outcome.is_stopped("use-after-free", "access")


def test_a_locked_block_is_no_reason_to_fall_back():
    script = """if True:
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.malloc(32))
        assert libc.mlock(block, 32) == 0
        libc.free(block)
        ctypes.c_char.from_address(block.value).value
    """
    outcome = run("/usr/bin/python3", "-S", "-c", script)
    assert FALLBACK not in outcome.err
    assert outcome.is_stopped("use-after-free", "access")


def test_blocks_that_stay_lie_together_where_runs_of_pages_cost_mappings():
    script = "import os; held = [str(n) * 2 for n in range(60_000)]; os.write(1, b'held'); os._exit(0)"
    assert run("/usr/bin/python3", "-c", script, options="guard_method=mprotect").is_quiet("held")


@needs_light_guards
def test_python_holds_a_million_blocks():
    script = "import os; held = [object() for _ in [0] * 10**6]; print(len(held), flush=True); os._exit(0)"
    assert run("/usr/bin/python3", "-c", script).is_quiet("1000000\n")


@pytest.mark.long
def test_a_steady_live_set_keeps_memory_and_page_tables_flat():
    outcome = run(paths.program("bench_aliases"), "steady", 600_000)
    assert (outcome.code, outcome.err) == (0, "")
    rows = [[float(cell) for cell in line.strip("|").split("|")] for line in outcome.out.splitlines()[2:]]
    (_, memory, tables, _, _), (_, last_memory, last_tables, _, _) = rows[1], rows[-1]
    # Were nothing given back, the allocations in between would add 2.7 MiB to the one and 3.5 to the other.
    assert last_tables < tables + 1
    assert last_memory < memory + 3
