"""The manual's links and paths lead somewhere, and its page of options is that of the built command."""

import re
import subprocess

import pytest
from support import paths

PAGES = sorted([*paths.SOURCE.glob("*.md"), *paths.SOURCE.glob("docs/**/*.md")])
FOLDERS = "bench|cmake|core|docs|examples|hookdll|inject|injector|installer|preload|scripts|tests"
LAYERS = "|".join(folder.name for folder in paths.SOURCE.glob("core/*/"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(paths.SOURCE)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_leads_to_a_page_and_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_every_path_of_the_tree_exists(page):
    named = re.findall(rf"(?<![\w/.-])(?:{FOLDERS})/[\w/.-]*\w", page.read_text())
    in_core = re.findall(rf"`((?:{LAYERS})/[\w/.]+)`", page.read_text())
    named += [f"core/{path}" for path in in_core]
    assert [path for path in named if not (paths.SOURCE / path).exists()] == []


def test_the_page_of_options_is_current():
    subprocess.run([paths.SOURCE / "scripts/options_page.py", "--check", paths.COMMAND], check=True)
