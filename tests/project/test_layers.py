"""The order of the layers, and that only core/os knows which system it is on."""

import re

import pytest
from support import paths

CORE = paths.SOURCE / "core"
LAYERS = ["base", "os", "config", "report", "quarantine", "heap", "api", "preload"]
SOURCES = sorted(path.relative_to(CORE) for path in CORE.rglob("*") if path.suffix in (".h", ".cpp", ".inc"))

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
PLATFORM_TEST = re.compile(
    r"^\s*#\s*(?:el)?if.*(_WIN32|_WIN64|__linux|__unix|__MINGW|__GLIBC__)", re.MULTILINE
)
SYSTEM_HEADER = re.compile(
    r"os/(linux|windows)/|(sys|linux)/|(windows|winternl|unistd|pthread|dlfcn|fcntl)\.h"
)


def violations(layer, text):
    found = []
    for header in INCLUDE.findall(text):
        folder = "api" if header.startswith("secheap/") else header.split("/")[0]
        if folder in LAYERS[LAYERS.index(layer) + 1 :] or folder in ("..", "plant", "hookdll", "injector"):
            found.append(f"includes {header}, which is above it")
        if layer not in ("os", "preload") and SYSTEM_HEADER.match(header):
            found.append(f"includes {header}, which belongs to one system")
    if layer != "os":
        found += [f"tests {macro}" for macro in PLATFORM_TEST.findall(text)]
    return found


def test_every_source_is_in_a_layer():
    assert SOURCES
    assert [source for source in SOURCES if source.parts[0] not in LAYERS] == []


def test_layers_include_only_those_below():
    found = [f"{s} {problem}" for s in SOURCES for problem in violations(s.parts[0], (CORE / s).read_text())]
    assert not found, "\n".join(found)


def folders_included_by(folder):
    text = "".join(path.read_text() for path in (paths.SOURCE / folder).rglob("*") if path.is_file())
    return set(re.findall(r'^#include "([^"/]+)[/"]', text, re.MULTILINE))


def test_the_hook_and_the_command_share_only_plant_and_the_core():
    assert {"plant"} < folders_included_by("plant") <= {"plant", "base", "os", "config", "report"}
    assert folders_included_by("hookdll").isdisjoint({"..", "injector"})
    assert folders_included_by("injector").isdisjoint({"..", "hookdll"})


@pytest.mark.parametrize(
    "line",
    [
        '#include "plant/plant.h"',
        '#include "heap/heap.h"',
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
