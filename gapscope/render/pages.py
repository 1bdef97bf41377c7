"""Templates -> one offline HTML file. Every page extends reports/base.html.j2."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from gapscope import __version__
from gapscope.analysis.vocabulary import CAUSES
from gapscope.core.text import counted, duration, percent
from gapscope.render.labels import shown
from gapscope.render.palette import palette_css


def render_page(
    template: str, *, styles: tuple[str, ...] = (), scripts: tuple[str, ...] = (), **context: Any
) -> str:
    """`styles` and `scripts` name files in reports/ to inline. No other script is allowed to run."""
    style = "\n".join([palette_css(), *map(_read, ("base.css", *styles))])
    script = "\n".join(map(_read, scripts))
    return (
        _environment()
        .get_template(template)
        .render(
            style=Markup(style),
            script=Markup(script),
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
            **context,
        )
    )


def _read(name: str) -> str:
    return files("gapscope.reports").joinpath(name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(_read),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shown(value) if type(value) is str else value,
    )
    environment.filters.update(counted=counted, duration=duration, percent=percent)
    environment.globals.update(version=__version__, CAUSES=CAUSES)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
