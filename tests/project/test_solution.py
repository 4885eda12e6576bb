"""SecHeap.sln lists what CMake builds."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from support import paths


def test_the_solution_is_up_to_date():
    done = subprocess.run(
        [sys.executable, paths.SOURCE / "scripts/solution.py", "--check"], capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_the_solution_has_every_file_that_cmake_compiles_and_no_other_product_source():
    listed = {
        (project.parent / item.attrib["Include"].replace("\\", "/")).resolve()
        for project in (paths.SOURCE / "msvc").glob("*.vcxproj")
        for item in ElementTree.parse(project).iterfind(".//{*}ClCompile")
    }
    commands = json.loads((paths.BUILD / "win64/compile_commands.json").read_text())
    files = {Path(command["file"]).resolve() for command in commands}
    for unity in [file for file in files if file.parent.name == "Unity"]:
        files |= {Path(name).resolve() for name in re.findall(r'#include "(.*)"', unity.read_text())}
    compiled = {
        f
        for f in files
        if f.suffix == ".cpp" and f.is_relative_to(paths.SOURCE) and not f.is_relative_to(paths.BUILD)
    }
    assert compiled - listed == set()
    products = {f for f in listed if f.relative_to(paths.SOURCE).parts[0] not in ("tests", "bench")}
    assert products - compiled == set()
