"""The manual's links lead somewhere, it covers every flag, and its walk-throughs are what gapscope prints."""

import re
import shlex
import subprocess
from functools import cache

import pytest
import typer.main
from markdown_it import MarkdownIt

from gapscope import cli
from tests.helpers import ROOT, run_main

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *sorted((ROOT / "fixtures").rglob("*.md"))]
CODE_FOLDERS = ("gapscope", "parsers", "reports", "examples", "benchmarks", "tests")
CODE_SUFFIXES = (".py", ".toml", ".j2", ".js", ".css", ".sh", ".cu", ".hpp", ".cpp", ".yml", ".service")


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from headings."""
    tokens = tokens_of(page)
    titles = [tokens[place + 1].content for place, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def relative_links(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    links = [each.attrs.get("href") or each.attrs.get("src") for each in inline]
    return [link for link in links if link and "://" not in link]


def resolves(folder, link, own_page=None):
    name, _, anchor = link.partition("#")
    target = folder / name if name else own_page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in relative_links(page)]
    assert len(links) > 100
    assert [(page.name, link) for page, link in links if not resolves(page.parent, link, page)] == []


def test_every_page_that_the_code_names_exists():
    files = [path for top in CODE_FOLDERS for path in (ROOT / top).rglob("*") if path.suffix in CODE_SUFFIXES]
    named = {
        (path.name, link)
        for path in files
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(encoding="utf-8"))
    }
    assert named and [(name, link) for name, link in named if not resolves(ROOT, link)] == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in relative_links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in MANUAL[1:]} - linked == set()


def test_every_command_and_flag_is_mentioned():
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL)
    mentioned = set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", text))
    commands = typer.main.get_command(cli.app).commands
    assert [name for name in commands if f"gapscope {name}" not in text] == []
    flags = {
        (name, flag)
        for name, command in commands.items()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("-")
    }
    assert flags and sorted(each for each in flags if each[1] not in mentioned) == []


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", (ROOT / "README.md").read_text(encoding="utf-8"), re.M)
    assert command in (ROOT / ".ci" / "run").read_text()


def without_figures(text):
    """A better estimate or replay may move a figure or a bar. It should not change the words."""
    return re.sub(r"[\s\d.▒█]+", " ", text).strip()


@pytest.mark.parametrize("name", ["tutorial.md", "diagnose.md"])
def test_a_reader_with_no_host_sees_what_the_page_shows(name, tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)
    commands = 0
    for block in (each for each in tokens_of(ROOT / "docs" / name) if each.type == "fence"):
        first, _, shown = block.content.partition("\n")
        if first.startswith(("cp fixtures/", "cat fixtures/")):
            subprocess.run(block.content, shell=True, check=True)
        elif first.startswith("$ gapscope") and "fetch" not in first:
            printed = without_figures(run_main(*shlex.split(first)[2:]).stdout)
            for part in shown.split("...\n"):
                assert without_figures(part) in printed
            commands += 1
    assert commands
