"""Installs conda-forge's 64-bit Windows packages on this Linux host, with conda's own rattler library."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(specs: list[str], prefix: Path, cache: Path) -> None:
    windows = rattler.GenericVirtualPackage(
        rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        platforms=["win-64", "noarch"],
        virtual_packages=[windows],
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        platform=rattler.Platform("win-64"),
        show_progress=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", type=Path, help="a file with one package specification a line")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("cache", type=Path)
    args = parser.parse_args()
    specs = [line for line in args.specs.read_text().splitlines() if line and not line.startswith("#")]
    asyncio.run(install(specs, args.prefix, args.cache))


if __name__ == "__main__":
    main()
    # rattler's threads outlive the call, and abort the process if they meet the interpreter's shutdown.
    os._exit(0)
