import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from gapscope.render import verdict
from gapscope.render.diagnosis import render_markdown
from gapscope.render.fleet import fleet_document
from gapscope.render.markdown import to_markdown
from tests.render.samples import HOSTILE_IDS, SAMPLES, advised, fleet, sample


def inlines(markdown):
    """Each paragraph, heading and cell before the signature, as a Markdown reader sees it."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    return [token.children for token in tokens if token.type == "inline"][:-1]


def texts(markdown):
    return ["".join(piece.content for piece in pieces) for pieces in inlines(markdown)]


@pytest.mark.parametrize("name", SAMPLES)
def test_it_opens_with_the_health_then_any_incident_or_the_verdict_and_names_every_finding(name):
    diagnosis = sample(name)
    read = texts(render_markdown(diagnosis))
    headline = verdict.headline(diagnosis.main_run)
    assert (diagnosis.incidents[0].when if diagnosis.incidents else headline) in read[2]
    assert read[1].startswith(f"Health at the log's end: {diagnosis.health.state.name}.")
    assert any(text.startswith(headline) for text in read)
    for finding in diagnosis.main_run.findings.found:
        assert any(text.startswith(finding.title) for text in read)


def test_causes_carry_their_basis():
    assert "| waiting for CPU prep | 9.4% | 1.4 s | measured |" in render_markdown(sample("mixed"))
    assert re.search(r"\| estimated \d+-\d+% \|", render_markdown(sample("mixed")))
    assert "| estimated" not in render_markdown(sample("measured"))


def test_it_says_which_run_selection_and_gpus():
    assert "run 3 of 3" in render_markdown(sample("restarts"))
    assert "--since 4s --until -6s --gpu 1" in render_markdown(sample("narrowed"))
    assert "| 5 | no calls |" in render_markdown(sample("eight-gpus"))


def test_advice_is_passed_on():
    markdown = render_markdown(advised())
    assert "Fix alpha first." in markdown
    assert "Do alpha. A replay predicts about 20% less time" in markdown


@pytest.mark.parametrize("name", [*HOSTILE_IDS[:4], "[a](http://b) ![c](d) _e_ **f** ~~g~~ `h` &amp; a|b"])
def test_text_from_a_log_stays_text(name):
    markdown = render_markdown(replace(sample("hostile"), name=name))
    assert texts(markdown)[0] == f"gapscope: {name}"
    kinds = {piece.type for pieces in inlines(markdown) for piece in pieces}
    assert kinds <= {"text", "strong_open", "strong_close"}


def test_it_mentions_no_user():
    assert "@rig" not in render_markdown(replace(sample("mixed"), name="root@rig"))


def test_a_fleet_is_ranked_with_its_odd_host_and_failures():
    hosts = fleet()
    read = texts(to_markdown(fleet_document(hosts)))
    names = [host.name for host in hosts.ranked]
    assert [text for text in read if text in names] == names
    assert "rig-3, GPU 1" in read
    assert any(text.startswith(f"Differs: {HOSTILE_IDS[0]}: ") and "starved" in text for text in read)
    assert "It is no cuzk log." in read
