"""Parses, copies, prints and compiles modules of the standard library, as a linter or a build tool would."""

import ast
import pickle
import sysconfig
import zlib
from pathlib import Path

MODULES = [
    "argparse",
    "configparser",
    "datetime",
    "difflib",
    "inspect",
    "pydoc",
    "tarfile",
    "typing",
    "zipfile",
]


def main() -> None:
    library = Path(sysconfig.get_path("stdlib"))
    trees = [ast.parse((library / f"{name}.py").read_bytes()) for name in MODULES]
    for tree in trees:
        source = ast.unparse(pickle.loads(pickle.dumps(tree)))
        print(zlib.crc32(source.encode()), len(compile(source, "module", "exec").co_consts))


main()
