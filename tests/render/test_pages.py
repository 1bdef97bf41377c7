"""What every page shares: compiled templates that are kept between runs, and code in sentences."""

import tempfile

import jinja2
import pytest

from gapscope.render import pages


@pytest.fixture
def new_run(monkeypatch, tmp_path):
    """Renders as a new process would, with `tmp_path` as its temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pages, "_environment", pages._environment.__wrapped__)
    return lambda: pages.render_page("base.html.j2")


def test_a_second_run_compiles_nothing(new_run, monkeypatch):
    first = new_run()
    monkeypatch.delattr(jinja2.Environment, "compile")
    assert new_run() == first


def test_a_changed_template_is_compiled_again(new_run, monkeypatch):
    new_run()
    monkeypatch.setattr(pages, "_read", lambda name: "changed")
    assert new_run() == "changed"


def test_a_damaged_or_unusable_store_changes_nothing(new_run, tmp_path):
    first = new_run()
    (kept,) = tmp_path.glob("*/*.cache")
    kept.write_bytes(kept.read_bytes()[:20])
    assert new_run() == first
    kept.unlink()
    kept.parent.rmdir()
    kept.parent.write_text("a file in the folder's place")
    assert new_run() == first


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("<p>{{ text }}</p>", "<p><code>a &gt; b</code> or x`y, x`z</p>"),
        ('<p title="{{ text }}">', '<p title="a &gt; b or x`y, x`z">'),
        ("<code>{{ text }}</code>", "<code>`a &gt; b` or x`y, x`z</code>"),
    ],
)
def test_backticks_mark_code_except_in_quoted_text(new_run, monkeypatch, written, wanted):
    monkeypatch.setattr(pages, "_read", lambda name: written)
    assert pages.render_page("any", text="`a > b` or x`y, x`z") == wanted
