#!/usr/bin/env python3
"""Runs Debian's Firefox with its sandbox on: plainly, and with its allocator replaced.

Each run checks the page's result, that the sandboxed content process is served, and that nothing is reported.
Times are the page's own, and memory is the highest sum of all processes' proportional set sizes.
Needs `scripts/build linux`; Firefox is installed on first use.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SECHEAP = str(ROOT / "dist/linux/bin/secheap")
PAGE = ROOT / "scripts/firefox_page.html"
HOSTS = [f"127.0.0.{number}" for number in range(1, 5)]
SECONDS_PER_ROUND = 120
PLAIN = "plain"


class FirefoxError(Exception):
    pass


@dataclass
class Run:
    browser: int = 0
    result: dict[str, Any] = field(default_factory=dict)
    memory: int = 0
    status: dict[int, dict[str, Any]] = field(default_factory=dict)
    done: threading.Event = field(default_factory=threading.Event)

    def look(self) -> None:
        family = descendants_of(self.browser)
        self.memory = max(self.memory, sum(number_in(pid, "smaps_rollup", "Pss:") for pid in family))
        listed = subprocess.run([SECHEAP, "status", "--json"], capture_output=True, check=True).stdout
        for entry in json.loads(listed):
            if entry["pid"] in family:
                name = read(entry["pid"], "comm").strip()
                self.status[entry["pid"]] = entry | {
                    "name": name,
                    "seccomp": number_in(entry["pid"], "status", "Seccomp:"),
                }


def read(pid: int, name: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def number_in(pid: int, name: str, label: str) -> int:
    return next((int(line.split()[1]) for line in read(pid, name).splitlines() if line.startswith(label)), 0)


def descendants_of(root: int) -> set[int]:
    parents = {
        int(path.name): number_in(int(path.name), "status", "PPid:") for path in Path("/proc").glob("[0-9]*")
    }
    family = {root}
    while more := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= more
    return family


def serve(run: Run) -> list[ThreadingHTTPServer]:
    """The first is also Firefox's proxy, so that nothing leaves this machine."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, body: bytes | None) -> None:
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body or b"")

        def do_GET(self) -> None:
            self.answer(PAGE.read_bytes() if self.path.startswith("/?") else None)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path in ("/peak", "/done"):
                run.look()
            self.answer(b"")
            if self.path == "/done":
                run.result = json.loads(body)
                run.done.set()

        def log_message(self, *_: object) -> None:
            pass

    servers = [ThreadingHTTPServer((HOSTS[0], 0), Handler)]
    servers += [ThreadingHTTPServer((host, servers[0].server_port), Handler) for host in HOSTS[1:]]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return servers


def write_preferences(folder: Path, port: int) -> None:
    preferences: dict[str, object] = {
        "network.proxy.type": 1,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disablePrefetch": True,
        "network.connectivity-service.enabled": False,
        "network.captive-portal-service.enabled": False,
        "network.trr.mode": 5,
        "dom.disable_open_during_load": False,
        "dom.allow_scripts_to_close_windows": True,
        "dom.max_script_run_time": 0,
        "browser.shell.checkDefaultBrowser": False,
        "browser.aboutwelcome.enabled": False,
        "browser.preonboarding.enabled": False,
        "datareporting.policy.dataSubmissionEnabled": False,
        "toolkit.telemetry.reportingpolicy.firstRun": False,
    }
    for scheme in ("http", "ssl"):
        preferences |= {f"network.proxy.{scheme}": HOSTS[0], f"network.proxy.{scheme}_port": port}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
    (folder / "user.js").write_text("".join(lines))


def browse(profile: str, work: str, rounds: int) -> Run:
    run = Run()
    servers = serve(run)
    port = servers[0].server_port
    with tempfile.TemporaryDirectory() as name, (Path(name) / "output").open("w+") as output:
        write_preferences(Path(name), port)
        settings = [
            "private_allocators=replace",
            f"profile={profile}",
            f"log_path={name}/events",
            "system_log=off",
        ]
        launcher = [] if profile == PLAIN else [SECHEAP, "run", *(f"--set={s}" for s in settings), "--"]
        page = f"http://{HOSTS[0]}:{port}/?work={work}&rounds={rounds}"
        with subprocess.Popen(
            [*launcher, "firefox-esr", "--headless", "--no-remote", "--profile", name, page],
            env=os.environ | {"HOME": name, "MOZ_CRASHREPORTER_DISABLE": "1"},
            stdout=output,
            stderr=output,
        ) as browser:
            run.browser = browser.pid
            with suppress(subprocess.TimeoutExpired):
                browser.wait(SECONDS_PER_ROUND + 20 * rounds)
            browser.kill()
        for server in servers:
            server.shutdown()
            server.server_close()
        output.seek(0)
        said = output.read()
    complaints = [
        line for line in said.splitlines() if "secheap:" in line or "seccomp sandbox violation" in line
    ]
    # The small helper processes have no broker that gives them their own mappings.
    is_clean = all("there can be no sweep" in line for line in complaints)
    if not run.done.is_set() or browser.returncode != 0 or not is_clean:
        raise FirefoxError(f"{profile}: Firefox exited {browser.returncode} with {run.result}:\n{said}")
    return run


def content_process(run: Run, profile: str) -> dict[str, Any]:
    content = [entry for entry in run.status.values() if entry["name"].startswith("Isolated Web")]
    busiest = max(content, key=lambda entry: entry["allocations"], default=None)
    if (
        busiest is None
        # JavaScript's heap may make it partial.
        or (busiest["seccomp"], busiest["profile"]) != (2, profile)
        or busiest["allocations"] < 200000
        or (profile == "sweep" and busiest["sweeps"] == 0)
        or any(entry["violations"] for entry in run.status.values())
    ):
        raise FirefoxError(f"{profile}: unexpected status: {json.dumps(run.status, indent=1)}")
    return busiest


def describe(run: Run, profile: str) -> str:
    line = f"{profile}: {run.result['seconds']:.1f} s, {run.memory // 1024} MiB"
    if profile == PLAIN:
        return line
    content = content_process(run, profile)
    line += f"; its content process had {content['allocations']:,} allocations"
    if profile == "sweep":
        line += f" and {content['sweeps']} sweeps, of at most {content['longest_pause_ms']:.0f} ms"
    partial = sorted({entry["name"] for entry in run.status.values() if entry["state"] != "protected"})
    return line + (f"; partial: {', '.join(partial)}" if partial else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*", default=["balanced", "sweep"], help="default: balanced sweep")
    parser.add_argument(
        "--work",
        choices=("nodes", "mixed"),
        default="mixed",
        help="mixed adds images, canvas, workers and tabs",
    )
    parser.add_argument(
        "--rounds", type=int, default=3, metavar="N", help="of the work in one run; 100 makes a long run"
    )
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="runs of each, interleaved")
    arguments = parser.parse_args()
    subprocess.run([ROOT / "scripts/setup", "firefox"], check=True)
    runs: dict[str, list[Run]] = {profile: [] for profile in [PLAIN, *arguments.profiles]}
    try:
        for _ in range(arguments.repeat):
            for profile in random.sample(list(runs), len(runs)):
                runs[profile].append(browse(profile, arguments.work, arguments.rounds))
                print(describe(runs[profile][-1], profile), flush=True)
    except FirefoxError as error:
        print(f"FAILED: {error}")
        return 1
    sums = {run.result["sum"] for series in runs.values() for run in series}
    if len(sums) != 1 or not isinstance(next(iter(sums)), int):
        print(f"FAILED: the pages added up to {sums}")
        return 1
    seconds = {name: statistics.median(run.result["seconds"] for run in runs[name]) for name in runs}
    memory = {name: statistics.median(run.memory for run in runs[name]) for name in runs}
    for name in arguments.profiles:
        print(
            f"{name}: {seconds[name] / seconds[PLAIN]:.2f} times the time, "
            f"{memory[name] / memory[PLAIN]:.2f} times the memory"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
