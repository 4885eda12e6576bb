"""Installs conda-forge's packages for 64-bit Windows or Linux, with conda's own rattler library."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler

SYSTEMS = {"win-64": ("__win", "10"), "linux-64": ("__glibc", "2.36")}


async def install(specs: list[str], prefix: Path, cache: Path, platform: str) -> None:
    name, version = SYSTEMS[platform]
    system = rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        platforms=[rattler.Platform(platform), "noarch"],
        virtual_packages=[system],
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        platform=rattler.Platform(platform),
        show_progress=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", type=Path, help="a file with one package specification a line")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--platform", choices=SYSTEMS, default="win-64")
    args = parser.parse_args()
    specs = [line for line in args.specs.read_text().splitlines() if line and not line.startswith("#")]
    asyncio.run(install(specs, args.prefix, args.cache, args.platform))


if __name__ == "__main__":
    main()
    # rattler's threads outlive the call, and abort the process if they meet the interpreter's shutdown.
    os._exit(0)
