#!/usr/bin/env python3
"""Rewrites the table in docs/options.md from what `secheap options` prints."""

import argparse
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/options.md"
HEADING = "## All options\n"
NOTICE = "<!-- scripts/options_page.py writes the rest of this page from `secheap options`. -->"


def describe_defaults(values: dict[str, str]) -> str:
    profiles_with: dict[str, list[str]] = {}
    for profile, value in values.items():
        profiles_with.setdefault("none" if value == "-" else f"`{value}`", []).append(profile)
    usual = next(value for value, profiles in profiles_with.items() if "balanced" in profiles)
    del profiles_with[usual]
    return "; ".join(
        [usual, *(f"{value} in {' and '.join(names)}" for value, names in profiles_with.items())]
    )


def make_table(listing: str) -> str:
    header, *lines = listing.splitlines()
    profiles = header.split()[1:-1]
    rows = ["| Option | Meaning | Values | Default, and the profiles that differ |", "|---|---|---|---|"]
    for line in lines:
        name, *values, rest = line.split(maxsplit=len(profiles) + 1)
        meaning, _, syntax = rest.removesuffix("]").rpartition(" [")
        allowed = re.sub(r"[^|]+", r"`\g<0>`", syntax).replace("|", ", ") if "|" in syntax else syntax
        defaults = describe_defaults(dict(zip(profiles, values, strict=True)))
        if name == "profile":  # Its value in each profile is that profile's name.
            defaults = "`balanced`"
        rows.append(f"| `{name}` | {meaning} | {allowed.replace('..', ' to ')} | {defaults} |")
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if the page is stale")
    parser.add_argument("command", nargs="?", default=ROOT / "dist/linux/bin/secheap", help="a built secheap")
    args = parser.parse_args()
    try:
        listing = subprocess.check_output([args.command, "options"], text=True)
    except FileNotFoundError:
        raise SystemExit(f"{args.command} is missing: run scripts/build linux products") from None
    old = PAGE.read_text()
    new = f"{old.partition(HEADING)[0]}{HEADING}\n{NOTICE}\n\n{make_table(listing)}\n"
    if not args.check:
        PAGE.write_text(new)
    elif new != old:
        raise SystemExit("docs/options.md is stale: run scripts/options_page.py")


if __name__ == "__main__":
    main()
