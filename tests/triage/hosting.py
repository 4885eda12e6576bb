"""Runs host.cpp, and reads what it leaves in its log."""

import json
import os
from dataclasses import dataclass

from deploy.systems import read_events, run, succeed
from support import paths

TARGET = os.environ.get("SECHEAP_TARGET", "linux")
PROGRAM = paths.program("triage_host", TARGET)
PLUGIN = PROGRAM.with_name("triage_plugin" + (".so" if TARGET == "linux" else ".dll"))
HAS_ALIASES = TARGET != "win32"


@dataclass
class Outcome:
    code: int
    output: list
    errors: str
    events: list

    @property
    def ran_on(self):
        return (self.code, self.output) == (0, ["done"])

    @property
    def actions(self):
        return [(event["action"], event["kind"]) for event in self.events]


class Host:
    def __init__(self, system, log):
        self.system = system
        self.log = log

    def __call__(self, steps, *settings, program=PROGRAM, plugin=None, **more):
        """Nothing is sampled unless the settings ask for it."""
        self.log.unlink(missing_ok=True)
        words = self.system.protected(self.log, "--set", "sample_rate=0", *settings, program=program)
        steps = steps.split() if isinstance(steps, str) else steps
        result = run(*words, plugin or self.system.path(PLUGIN), *steps, **more)
        events = read_events(self.log.read_text()) if self.log.exists() else []
        return Outcome(result.returncode, result.stdout.splitlines(), result.stderr, events)

    def summary(self):
        return json.loads(succeed(paths.COMMAND, "events", "--summary", "--json", self.log))
