"""Runs the program that calls another allocator."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from deploy.systems import System, obeying, run
from support import paths

SYSTEM = System(os.environ.get("SECHEAP_TARGET", "linux"))
REPLACE = ("--set", "private_allocators=replace")
HINT = "private_allocators=replace"
DEBIAN = {
    "jemalloc": Path("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"),
    "tcmalloc": Path("/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4"),
    "mimalloc": Path("/usr/lib/x86_64-linux-gnu/libmimalloc.so.2"),
}


@dataclass
class User:
    library: Path
    log: Path
    wrapper: list = field(default_factory=list)

    def words(self, settings):
        launcher = SYSTEM.protected(self.log, *settings, program=paths.program("family_user", SYSTEM.name))
        if SYSTEM.is_linux:
            # The command itself must not have it.
            at = launcher.index("--") + 1
            first = f"{paths.LIBRARY}:{self.library}"
            # Firefox's allocator comes before any preloaded library.
            order = f"{self.library}:{paths.LIBRARY}" if "mozglue" in self.library.name else first
            launcher[at:at] = ["env", f"LD_PRELOAD={order}"]
        return [*self.wrapper, *launcher, SYSTEM.path(self.library)]

    def run(self, *scenario, settings=REPLACE):
        return run(*self.words(settings), *scenario)

    def succeeds(self, *scenario, settings=REPLACE):
        result = self.run(*scenario, settings=settings)
        assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")

    def is_stopped(self, kind, *scenario):
        result = self.run(*scenario)
        assert result.returncode != 0 and f"secheap: {kind} at " in result.stderr, result

    def status_after(self, scenario, settings=REPLACE):
        with obeying(self.words(settings)) as process:
            process.order(scenario)
            return SYSTEM.status_of(process.pid)
