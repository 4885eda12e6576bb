"""The order of the layers, and that only core/arch and core/os know which system it is on."""

import re

import pytest
from support import paths

CORE = paths.SOURCE / "core"
LAYERS = ["arch", "base", "os", "config", "report", "quarantine", "native", "heap", "api"]
KNOW_THE_SYSTEM = ("arch", "os")
# The folders of one step do not include each other.
HEAP_STEPS = [{"region"}, {"slots", "spans", "huge", "alias"}, {"cache"}, {"reclaim"}, {"sweep"}, {"front"}]
FRONT_ENDS = ("inject", "hookdll", "injector", "preload")
LARGEST_RING = 4
SOURCES = sorted(path.relative_to(CORE) for path in CORE.rglob("*") if path.suffix in (".h", ".cpp", ".inc"))

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
PLATFORM_TEST = re.compile(
    r"^\s*#\s*(?:el)?if.*(_WIN32|_WIN64|__linux|__unix|__MINGW|__GLIBC__)", re.MULTILINE
)
SYSTEM_HEADER = re.compile(
    r"arch/abi\.h|os/(linux|windows)/|(sys|linux)/|(windows|winternl|unistd|pthread|dlfcn|fcntl)\.h"
)


def violations(layer, text):
    found = []
    for header in INCLUDE.findall(text):
        folder = "api" if header.startswith("secheap/") else header.split("/")[0]
        if folder in LAYERS[LAYERS.index(layer) + 1 :] or folder in ("..", *FRONT_ENDS):
            found.append(f"includes {header}, which is above it")
        if layer not in KNOW_THE_SYSTEM and SYSTEM_HEADER.match(header):
            found.append(f"includes {header}, which belongs to one system")
    if layer not in KNOW_THE_SYSTEM:
        found += [f"tests {macro}" for macro in PLATFORM_TEST.findall(text)]
    return found


def test_every_source_is_in_a_layer():
    assert SOURCES
    assert [source for source in SOURCES if source.parts[0] not in LAYERS] == []


def test_layers_include_only_those_below():
    found = [f"{s} {problem}" for s in SOURCES for problem in violations(s.parts[0], (CORE / s).read_text())]
    assert not found, "\n".join(found)


def heap_violations(folder, text):
    step = next(index for index, folders in enumerate(HEAP_STEPS) if folder in folders)
    allowed = {folder}.union(*HEAP_STEPS[:step])
    return [h for h in INCLUDE.findall(text) if h.startswith("heap/") and h.split("/")[1] not in allowed]


def test_the_heaps_folders_include_only_those_before():
    heap = [source for source in SOURCES if source.parts[0] == "heap"]
    assert {source.parts[1] for source in heap} == set().union(*HEAP_STEPS)
    found = {s: heap_violations(s.parts[1], (CORE / s).read_text()) for s in heap}
    assert {source: headers for source, headers in found.items() if headers} == {}


@pytest.mark.parametrize("header", ["heap/slots/bag.h", "heap/cache/arena.h", "heap/heap.h"])
def test_the_heaps_check_notices(header):
    text = f'#include "heap/region/chunk.h"\n#include "heap/spans/free_spans.h"\n#include "{header}"\n'
    assert heap_violations("spans", text) == [header]


def largest_ring(includes):
    """The most modules that each reach all the others."""

    def reached_from(module):
        reached, waiting = {module}, [module]
        while waiting:
            new = includes.get(waiting.pop(), set()) - reached
            reached |= new
            waiting += new
        return reached

    reach = {module: reached_from(module) for module in includes}
    return max(({b for b in reach[a] if a in reach.get(b, ())} for a in includes), key=len)


def test_few_modules_include_each_other_in_a_ring():
    """A module is a header with its source."""
    includes = {}
    for folder in ("core", *FRONT_ENDS):
        for path in (paths.SOURCE / folder).rglob("*"):
            if path.suffix not in (".h", ".cpp"):
                continue
            name = re.sub(r"^core/", "", str(path.relative_to(paths.SOURCE).with_suffix("")))
            for header in re.findall(r'^#include "(.*)\.h"', path.read_text(), re.MULTILINE):
                is_local = (paths.SOURCE / folder / f"{header}.h").exists() and folder != "core"
                includes.setdefault(name, set()).add(f"{folder}/{header}" if is_local else header)
    assert "heap/slots/bag" in includes["heap/slots/life"]
    assert len(largest_ring(includes)) <= LARGEST_RING, largest_ring(includes)


def test_a_ring_is_found():
    assert largest_ring({"a": {"b"}, "b": {"c", "d"}, "c": {"a"}, "d": {"e"}}) == {"a", "b", "c"}


def folders_included_by(folder):
    text = "".join(path.read_text() for path in (paths.SOURCE / folder).rglob("*") if path.is_file())
    return set(re.findall(r'^#include "([^"/]+)[/"]', text, re.MULTILINE))


def test_the_hook_and_the_command_share_only_inject_and_the_core():
    assert {"inject"} < folders_included_by("inject") <= {"inject", "arch", "base", "os", "config", "report"}
    assert folders_included_by("hookdll").isdisjoint({"..", "injector", "preload"})
    assert folders_included_by("preload").isdisjoint({"..", "hookdll", "injector", "inject"})
    assert folders_included_by("injector").isdisjoint({"..", "hookdll"})


@pytest.mark.parametrize(
    "line",
    [
        '#include "inject/inject.h"',
        '#include "heap/front/heap.h"',
        "#include <secheap/secheap.h>",
        '#include "../heap/heap.h"',
        "#ifdef _WIN32",
        "#elif defined(__linux__)",
        "#include <windows.h>",
        '#include "os/linux/syscall.h"',
    ],
)
def test_the_check_notices(line):
    assert len(violations("report", f'#include "os/pages.h"\n{line}\n')) == 1
