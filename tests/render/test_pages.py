"""What every page shares: code in sentences."""

import pytest

from gapscope.render import pages


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("<p>{{ text }}</p>", "<p><code>a &gt; b</code> or x`y, x`z</p>"),
        ('<p title="{{ text }}">', '<p title="a &gt; b or x`y, x`z">'),
        ("<code>{{ text }}</code>", "<code>`a &gt; b` or x`y, x`z</code>"),
    ],
)
def test_backticks_mark_code_except_in_quoted_text(monkeypatch, written, wanted):
    monkeypatch.setattr(pages, "_environment", pages._environment.__wrapped__)
    monkeypatch.setattr(pages, "_read", lambda name: written)
    assert pages.render_page("any", text="`a > b` or x`y, x`z") == wanted
