"""A chart as a file, or as SVG inside a page."""

import re
from io import BytesIO, StringIO
from pathlib import Path

import matplotlib
from markupsafe import Markup, escape

from gapscope.render.figures import figure_format
from gapscope.render.figures.chart import Chart, own_settings, to_figure
from gapscope.render.palette import COLOURS
from gapscope.util.files import replacing

_PNG_DPI = 144  # two pixels to a point, so that it is sharp on any screen
_MAKER = "gapscope"
# With no date, so that one log always gives the same bytes.
_METADATA = {
    "png": {"Software": _MAKER},
    "svg": {"Creator": _MAKER, "Date": None},
    "pdf": {"Creator": _MAKER, "CreationDate": None},
}
_VARIABLES = {colour.light: f"var(--{name})" for name, colour in COLOURS.items()}
_TAG = re.compile(r"<[^>]+>")
_COLOUR = re.compile(r"#[0-9a-f]{6}\b")
_NEEDLESS = re.compile(r'(?<=^<g) id="[^"]*"|(?<=\.\d\d)\d+(?=[ )])|\n')  # ids would repeat within a page
# A chart across a page is drawn twice, since text that shrank to a phone's width could not be read.
ACROSS, COLUMN = {"wide-chart": 1040, "phone-chart": 360}, {"column-chart": 440}  # by CSS class, widths
PICTURE = {"picture-chart": 820}  # only for saving: the page shows its figures as a table


def save_chart(chart: Chart, path: Path) -> None:
    form, picture = figure_format(path), BytesIO()
    with own_settings():
        to_figure(chart).savefig(picture, format=form, dpi=_PNG_DPI, metadata=_METADATA[form])
    with replacing(path) as scratch:
        scratch.write_bytes(picture.getbuffer())


def is_our_figure(path: Path) -> bool:
    """Of a PNG."""
    try:
        with path.open("rb") as picture:
            return f"tEXtSoftware\0{_MAKER}".encode() in picture.read(1024)
    except OSError:
        return False


def page_chart(chart: Chart, widths: dict[str, int] = ACROSS) -> Markup:
    """Its colours are the page's variables, so that it follows dark mode."""
    drawings = (
        f'<div class="{name}">{_TAG.sub(_recoloured, inline_svg(chart, width, stands_alone=False))}</div>'
        for name, width in widths.items()
    )
    return Markup("".join(drawings))


def inline_svg(chart: Chart, width: int, *, stands_alone: bool) -> str:
    """With no prologue, style sheet or id that could disturb the page around it."""
    text = StringIO()
    with own_settings():
        matplotlib.rcParams["svg.hashsalt"] = f"{chart.title} {chart.source} {width}"
        figure = to_figure(chart, width, stands_alone=stands_alone)
        figure.patch.set_visible(stands_alone)
        figure.savefig(text, format="svg")
    body = _TAG.sub(lambda tag: _NEEDLESS.sub("", tag[0]), text.getvalue().partition("</defs>")[2])
    box = f"0 0 {width} {72 * figure.get_figheight():.0f}"
    return f'<svg viewBox="{box}" role="img" aria-label="{escape(chart.title)}">{body}'


def _recoloured(tag: re.Match[str]) -> str:
    if tag[0].startswith("<svg"):
        return tag[0]
    recoloured = _COLOUR.sub(lambda colour: _VARIABLES[colour[0]], tag[0])
    return re.sub(r' fill="(var[^"]+)"', r' style="fill: \1"', recoloured)  # a hatch's ground
