"""Measures what rules cost: a program's start on Linux, and the check of 1,000 rules under Wine.

The Linux part needs root, and runs in a private mount namespace. Build first.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from bench.harness import paths

COMMAND = paths.ROOT / "dist/linux/bin/secheap"
EMPTY = paths.PROGRAMS / "bench_empty"
PRELOAD_LIST = Path("/etc/ld.so.preload")
RULE_FILE = Path("/etc/secheap/rules.json")
STARTS = 20


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def write_rules(file: Path, programs: list[str]) -> Path:
    file.write_text(json.dumps({"version": 1, "rules": [{"path": path} for path in programs]}))
    return file


def others(count: int) -> list[str]:
    return [f"/opt/vendor/app{number}/{'*' if number % 10 == 9 else 'bin/server'}" for number in range(count)]


def measure_starts(rounds: int) -> None:
    """Each round takes every case in turn, so that a busy moment hits them alike."""
    cases = {f"rules that do not match: {count:,}": others(count) for count in (1, 100, 1000)}
    cases["its own rule, balanced"] = [str(EMPTY)]
    stored = {}
    for name, programs in cases.items():
        output_of(COMMAND, "auto", "import", write_rules(Path("/srv/rules.json"), programs), "--replace")
        stored[name] = RULE_FILE.read_bytes()
    output_of(COMMAND, "auto", "enable")
    entry = PRELOAD_LIST.read_bytes()

    def start_time() -> float:
        return float(output_of(paths.PROGRAMS / "bench_starts", str(STARTS), EMPTY))

    plain = []
    extra: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        PRELOAD_LIST.unlink()
        plain.append(start_time())
        PRELOAD_LIST.write_bytes(entry)
        for name, rules in stored.items():
            RULE_FILE.write_bytes(rules)
            extra[name].append(start_time() - plain[-1])
    print(f"An empty program starts and ends in {statistics.median(plain) / 1000:.2f} ms. With auto enable:")
    for name, times in extra.items():
        print(f"  {name:32} +{statistics.median(times) / 1000:.2f} ms")


def measure_checks() -> None:
    shapes = {"in one folder": r"C:\Apps\app{}.exe", "of one name": r"C:\Apps\{}\app.exe"}
    with tempfile.TemporaryDirectory() as prefix:
        os.environ["SECHEAP_WINEPREFIX"] = prefix
        output_of(paths.WINE, "--start")
        drive = Path(prefix) / "drive_c"
        shutil.copytree(paths.WINDOWS_COMMAND.parent, drive / "Program Files/SecHeap")
        command: list[str | Path] = [paths.WINE, r"C:\Program Files\SecHeap\secheap.exe", "auto"]
        try:
            for shape, pattern in shapes.items():
                programs = [pattern.format(number) for number in range(1000)]
                for program in programs:
                    file = drive / program[3:].replace("\\", "/")
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.hardlink_to(drive / "Program Files/SecHeap/secheap-helper64.exe")
                write_rules(drive / "rules.json", programs)
                for words in (
                    r"import C:\rules.json",
                    r"import C:\rules.json --check",
                    "list",
                    "remove --all",
                ):
                    start = time.monotonic()
                    output_of(*command, *words.split())
                    print(f"1,000 programs {shape}: {time.monotonic() - start:4.1f} s for auto {words}")
        finally:
            output_of(paths.WINE, "--stop")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/policy", description=__doc__)
    parser.add_argument("system", choices=["linux", "windows"])
    parser.add_argument(
        "--rounds", type=int, default=200, help=f"Linux: each has {STARTS} starts of each case"
    )
    arguments = parser.parse_args()
    if arguments.system == "windows":
        measure_checks()
        return
    # The child does its work only once its mounts are known to be others than these.
    own_mounts = str(Path("/proc/self/ns/mnt").readlink())
    if os.environ.setdefault("SECHEAP_OUTER_MOUNTS", own_mounts) == own_mounts:
        script = paths.ROOT / "scripts/private-machine"
        os.execv(
            script, [str(script), str(paths.ROOT / "bench/policy"), "linux", f"--rounds={arguments.rounds}"]
        )
    measure_starts(arguments.rounds)
