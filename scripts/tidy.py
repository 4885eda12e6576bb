"""Runs clang-tidy on C++ files, with the flags that the builds use for them.

clang-tidy spends most of its time reading the headers of Google Test, CLI11 and the standard library. So
files with the same flags are included in one translation unit, and those headers are read once for them all.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRIPLES = {"linux": "", "win64": "x86_64-w64-mingw32", "win32": "i686-w64-mingw32"}
MEANINGFUL_FLAG = re.compile(r"-[DUI]|-std=|-m(avx|sse|aes|bmi)|-f(no-)?(exceptions|rtti|freestanding)$")
Flags = tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    flags: Flags
    sources: tuple[Path, ...]


@cache
def target_flags(target: str) -> Flags:
    """Clang would pick MinGW's win32-thread C++ library, so it is told where the posix one is."""
    triple = TRIPLES[target]
    if not triple:
        return ("-fsized-deallocation",)
    gcc = subprocess.check_output([f"{triple}-g++-posix", "-print-file-name=include"], text=True).strip()
    folders = [f"-isystem{gcc}/c++{part}" for part in ("", f"/{triple}", "/backward")]
    skip_cpuid_h = "-D__CPUID_H"  # Clang's copy clashes with MinGW's intrin.h.
    return (f"--target={triple}", "-fsized-deallocation", "-nostdinc++", skip_cpuid_h, *folders)


def clang_flags(command: str, target: str) -> Flags:
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    kept = [word for word in words if MEANINGFUL_FLAG.match(word) or word.startswith("-isystem")]
    return (*target_flags(target), *(flag for flag in kept if not flag.endswith("_EXPORTS")))


def sources_in(file: Path) -> list[Path]:
    """The project's sources behind an entry of a compilation database, which may be a unity file."""
    if file.parent.name == "Unity":
        return [Path(name) for name in re.findall(r'#include "(.+)"', file.read_text())]
    return [file] if file.suffix == ".cpp" else []


def read_builds() -> dict[Path, dict[str, Flags]]:
    """The flags of each source, in each configured build that compiles it."""
    builds: dict[Path, dict[str, Flags]] = defaultdict(dict)
    for target in TRIPLES:
        database = ROOT / "build" / target / "compile_commands.json"
        for entry in json.loads(database.read_text()) if database.exists() else []:
            for source in sources_in(Path(entry["file"])):
                builds[source.resolve()].setdefault(target, clang_flags(entry["command"], target))
    return builds


def flags_for(source: Path, builds: dict[Path, dict[str, Flags]]) -> list[Flags]:
    """A source is checked once, or once for each system if it tells them apart."""
    # One that no preset builds, such as a fuzz target, borrows from its nearest neighbour.
    nearest = source if source in builds else max(builds, key=lambda s: len(os.path.commonpath([s, source])))
    choices = list(builds[nearest].values())
    return choices[: 2 if "linux" in builds[nearest] and "_WIN32" in source.read_text() else 1]


def with_includers(files: list[Path], known: list[Path]) -> set[Path]:
    """Replaces each header by a source that includes it, or failing that by one beside it."""
    sources = {file for file in files if file.suffix == ".cpp"}
    for header in set(files) - sources:
        pattern = re.compile(rf'#include ["<](.*/)?{re.escape(header.name)}[">]')
        candidates = [*sorted(sources), *(source for source in known if source.is_relative_to(ROOT))]
        users = [source for source in candidates if source.exists() and pattern.search(source.read_text())]
        sources.update((users or sorted(header.parent.glob("*.cpp")))[:1])
    return sources


def write_unit(unit: Unit, folder: Path) -> Path:
    # The static analyser looks into included sources only if the including file has this name.
    with tempfile.NamedTemporaryFile(
        "w", dir=folder, prefix="UnifiedSource", suffix=".cpp", delete=False
    ) as file:
        for index, source in enumerate(unit.sources):
            for entry in ("main", "wmain"):
                file.write(f"#undef {entry}\n#define {entry} {entry}_{index}\n")
            file.write(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n')
    return Path(file.name)


def split(unit: Unit, errors: list[str]) -> list[Unit]:
    """Sources that do not compile together, say for a private name that both use, are moved apart."""
    moved = tuple(source for source in unit.sources[1:] if str(source) in errors)
    moved = moved or unit.sources[len(unit.sources) // 2 :]
    return [Unit(unit.flags, tuple(s for s in unit.sources if s not in moved)), Unit(unit.flags, moved)]


def is_test(source: Path) -> bool:
    return source.is_relative_to(ROOT / "tests")


def tidy(unit: Unit, folder: Path) -> bool:
    command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    command.append(
        f"--header-filter=^{re.escape(str(ROOT))}/(core|preload|inject|hookdll|injector|installer|tests|bench|examples)/"
    )
    if is_test(unit.sources[0]):  # Tests misuse the heap on purpose.
        command.append("--checks=-clang-analyzer-*,-bugprone-suspicious-realloc-usage")
    budget = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=20000"]
    command += [str(write_unit(unit, folder)), "--", *unit.flags, *budget, "-ferror-limit=0"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    errors = re.findall(r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-error\]", result.stdout, re.MULTILINE)
    if errors and len(unit.sources) > 1:
        passed = [tidy(part, folder) for part in split(unit, errors)]
        return all(passed)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    builds = read_builds()
    groups: dict[tuple[Flags, bool], list[Path]] = defaultdict(list)
    for source in sorted(with_includers([Path(name).resolve() for name in sys.argv[1:]], list(builds))):
        for flags in flags_for(source, builds):
            groups[flags, is_test(source)].append(source)
    units = [Unit(flags, tuple(sources)) for (flags, _), sources in groups.items()]

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        folder = Path(name)
        units.sort(key=lambda unit: -len(unit.sources))
        passed = list(pool.map(lambda unit: tidy(unit, folder), units))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
