"""Each system call of the library fails in turn, once and then always.

Of a call that is made many times, the first, the last and two between are tried. SECHEAP_TEST_EVERYTHING
tries all.
"""

import os
import subprocess
from collections import Counter

import pytest
from support import paths
from support.choices import long_but

ORPHANED_CHILD = "secheap: warning: there is no memory for the heap of this forked child"
SIGRETURN = "15"  # It has no caller to fail to.


def run(plan, options):
    command = [paths.program("linux_refuser"), plan, paths.LIBRARY, paths.program("linux_hazards"), "make-do"]
    environment = os.environ | {"SECHEAP_OPTIONS": f"{options}:system_log=off:log_path=/dev/null"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def ordinals(count, which):
    if which == "first":
        return [0]
    if "SECHEAP_TEST_EVERYTHING" in os.environ:
        return range(1, count)
    return sorted({count // 3, 2 * count // 3, count - 1} - {0})


@pytest.mark.parametrize("which", long_but(["first"], ["first", "later"]))
@pytest.mark.parametrize("options", [f"profile={name}" for name in paths.PROFILES])
def test_the_program_goes_on_or_gets_a_null(options, which):
    listed = run("list", options).stdout.split()
    calls = Counter(word for word in listed if word.isdigit() and word != SIGRETURN)
    assert "done" in listed and len(calls) >= 10
    failures = []
    for call, count in calls.items():
        for plan in (f"{call}:{n}:{how}" for n in ordinals(count, which) for how in ("once", "always")):
            result = run(plan, options)
            lines = result.stderr.splitlines()
            # The child of a fork under strict needs a copy of the heap, and fork cannot be made to fail.
            excused = ORPHANED_CHILD in lines and plan.endswith("always")
            said = set(result.stdout.splitlines()) - ({"the child failed"} if excused else set())
            reports = [line for line in lines if not line.startswith("secheap: warning: ")]
            if (result.returncode, said, reports) != (0, {"done"}, []):
                failures.append((plan, result.returncode, result.stdout, result.stderr[:300]))
    assert not failures, "\n".join(map(str, failures))
