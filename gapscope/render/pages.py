"""Templates -> one offline HTML file. Every page extends reports/base.html.j2."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from gapscope import __version__
from gapscope.render.palette import palette_css
from gapscope.util.text import counted, duration, figure, percent, shown

# Elements whose text is verbatim, which are passed over, or `code` in a sentence.
_CODE = re.compile(r'<(script|style|svg|code|title)\b.*?</\1>|`(?<=[\s>("]`)([^`<>"\n]+)`', re.DOTALL)
_FLAG = re.compile(
    r"<(script|style|svg|title)\b.*?</\1>|(--(?<=[\s>(]--)[a-z][a-z0-9-]{0,30})(?![\w/-])", re.DOTALL
)


def render_page(
    template: str, *, styles: tuple[str, ...] = (), scripts: tuple[str, ...] = (), **context: Any
) -> str:
    """`styles` and `scripts` name files in reports/ to inline. No other script is allowed to run."""
    style = "\n".join([palette_css(), *map(_read, ("base.css", *styles))])
    script = "\n".join(map(_read, scripts))
    context["script_hash"] = b64encode(sha256(script.encode()).digest()).decode()
    page = _environment().get_template(template).render(style=Markup(style), script=Markup(script), **context)
    return _FLAG.sub(_keep_whole, _CODE.sub(_mark_code, page))


def _mark_code(match: re.Match[str]) -> str:
    """Sentences are shared with the terminal, where backticks mark code. An attribute can hold no element."""
    if match[2] is None:
        return match[0]
    return match[2] if _is_in_tag(match) else f"<code>{match[2]}</code>"


def _keep_whole(match: re.Match[str]) -> str:
    """A browser would break a flag at its hyphens."""
    if match[2] is None or _is_in_tag(match):
        return match[0]
    return f'<span style="white-space:nowrap">{match[2]}</span>'


def _is_in_tag(match: re.Match[str]) -> bool:
    before = match.string.rfind
    return before("<", 0, match.start()) > before(">", 0, match.start())


def _read(name: str) -> str:
    return files("gapscope.reports").joinpath(name).read_text(encoding="utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        optimized=False,  # folding constants takes longer than the one rendering that it would shorten
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shown(value) if type(value) is str else value,
    )
    environment.filters.update(counted=counted, duration=duration, figure=figure, percent=percent)
    environment.globals.update(version=__version__)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
