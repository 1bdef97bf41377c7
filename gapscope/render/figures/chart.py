"""A chart, and its layout on a figure of any width. Sizes are points, which a page shows as CSS pixels."""

import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import ScaledTranslation

from gapscope.render.figures.marks import FONT_SIZE, colour_of, text_width, write

FILE_WIDTH = 860
_LINE, _TITLE_LINE, _TITLE_SIZE = 17, 22, 16
_KEY_WIDTH = 3 * FONT_SIZE  # a legend's swatch, and the space around it
_SETTINGS = {
    "font.sans-serif": ["DejaVu Sans"],  # which comes with matplotlib
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "gapscope",  # or an SVG's ids differ each time
    "pdf.fonttype": 42,
}


@dataclass(frozen=True, kw_only=True)
class Chart:
    """It takes one Axes, so that it can be a panel of a user's own figure."""

    title: str
    draw: Callable[[Axes, float], None]  # is given the whole width, to know how many labels fit
    height: float  # of the Axes alone
    legends: Mapping[str, Sequence[Artist]] = field(default_factory=dict)  # by heading, which may be empty
    source: str = ""  # which log and which part of it, beneath the title
    notes: Sequence[str] = ()  # sentences for beneath the chart
    right: float = 14  # room for labels beyond the Axes

    @property
    def caption(self) -> str:
        return " ".join(self.notes)


class NotebookFigure(Figure):
    """A plain Figure shows in a notebook only after pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        with own_settings():
            self.savefig(picture, format="png")
        return picture.getvalue()


@contextmanager
def own_settings() -> Iterator[None]:
    """Sets a user's matplotlibrc aside, and restores it afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def to_figure(chart: Chart, width: float = FILE_WIDTH, *, stands_alone: bool = True) -> Figure:
    """In a page, the title and the notes are the page's own text. Call it within `own_settings`.

    The margins are worked out here, since matplotlib's layout engines would double the time to draw.
    """
    edge = 18 if stands_alone else 0
    figure = NotebookFigure(dpi=96, facecolor=colour_of("paper"))
    axes = figure.add_axes((0, 0, 1, 1), facecolor="none")
    _draw(chart, axes, width)
    labels = [label.get_text() for label in axes.get_yticklabels()]
    left = max(map(text_width, labels), default=0) + 8 + (_LINE + 4 if axes.get_ylabel() else 0)
    above, below = _surround(chart, axes, left, width - 2 * edge, stands_alone)
    # Left to place the axes' labels itself, matplotlib would measure every tick again.
    axes.yaxis.set_label_coords(0, 0.5, axes.transAxes + _shift(axes, (FONT_SIZE + 2 - left, 0)))
    axes.xaxis.set_label_coords(0.5, 0, axes.transAxes + _shift(axes, (0, -8 - _LINE * _tick_lines(axes))))
    height = chart.height + above + below + 2 * edge
    figure.set_size_inches(width / 72, height / 72)
    across = width - left - chart.right - 2 * edge
    axes.set_position(((left + edge) / width, (below + edge) / height, across / width, chart.height / height))
    return figure


def figure_of(chart: Chart, axes: Axes | None = None) -> Figure:
    """For a user to keep."""
    if axes is not None:
        return draw_on(chart, axes)
    with own_settings():
        return to_figure(chart)


def draw_on(chart: Chart, axes: Axes) -> Figure:
    """The user's figure keeps its own layout."""
    figure = axes.figure.figure
    assert isinstance(figure, Figure)
    width = axes.bbox.width * 72 / figure.dpi
    _draw(chart, axes, width)
    _surround(chart, axes, 0, width, stands_alone=True)
    return figure


def _draw(chart: Chart, axes: Axes, width: float) -> None:
    for side, spine in axes.spines.items():
        spine.set(visible=side == "bottom", edgecolor=colour_of("rule"))
    axes.tick_params(
        bottom=False, left=False, length=0, pad=6, labelsize=FONT_SIZE, labelcolor=colour_of("muted")
    )
    axes.tick_params(grid_color=colour_of("rule"), grid_linewidth=1)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(fontsize=FONT_SIZE, color=colour_of("muted"), parse_math=False)
    chart.draw(axes, width)


def _surround(chart: Chart, axes: Axes, left: float, width: float, stands_alone: bool) -> tuple[float, float]:
    """Adds the legends and words, from `left` before the Axes. Returns the room needed above and below."""
    above = 12.0
    for heading, keys in reversed(list(chart.legends.items())):
        if keys:
            above += _legend(axes, heading, keys, (-left, above), width) + 6
    below = 8.0 + _LINE * (_tick_lines(axes) + bool(axes.get_xlabel()))
    if not stands_alone:
        return above, below
    for line in _wrapped(chart.caption, width, FONT_SIZE):
        below += _LINE
        write(axes, (0, 0), line, offset=(-left, 4 - below), xycoords="axes fraction")
    for line in reversed(_wrapped(chart.source, width, FONT_SIZE)):
        write(axes, (0, 1), line, offset=(-left, above + 10), xycoords="axes fraction")
        above += _LINE
    title = _wrapped(chart.title, width, 1.15 * _TITLE_SIZE)  # bold is wider
    style = {"fontsize": _TITLE_SIZE, "fontweight": "bold", "color": colour_of("ink"), "parse_math": False}
    text = axes.set_title("\n".join(title), style, x=0, y=1, ha="left")
    text.set_transform(axes.transAxes + _shift(axes, (-left, above + 10)))
    return above + _TITLE_LINE * len(title), below


def _legend(
    axes: Axes, heading: str, keys: Sequence[Artist], offset: tuple[float, float], width: float
) -> float:
    """In as few rows as fit. Returns its height."""
    labels = [str(key.get_label()) for key in keys]
    widths = np.array([text_width(label) + _KEY_WIDTH for label in labels])
    tried = {-(-len(keys) // rows) for rows in range(1, len(keys) + 1)}
    columns = max(
        (n for n in tried if sum(column.max() for column in np.array_split(widths, n)) <= width + FONT_SIZE),
        default=1,
    )
    legend = Legend(
        axes, list(keys), labels, ncols=columns, loc="lower left", frameon=False, alignment="left",
        bbox_to_anchor=(0, 1), bbox_transform=axes.transAxes + _shift(axes, offset), fontsize=FONT_SIZE,
        borderpad=0, borderaxespad=0, handlelength=1.2, handleheight=0.9, handletextpad=0.5,
        columnspacing=1.3, labelspacing=0.35, title=heading or None, title_fontsize=FONT_SIZE,
    )  # fmt: skip
    for text in legend.get_texts():
        text.set(color=colour_of("ink"), parse_math=False)
    legend.get_title().set_color(colour_of("muted"))
    if axes.legend_:
        axes.add_artist(legend).set_clip_on(False)
    else:
        axes.legend_ = legend
    return _LINE * (-(-len(keys) // columns) + bool(heading))


def _tick_lines(axes: Axes) -> int:
    return 1 + max((label.get_text().count("\n") for label in axes.get_xticklabels()), default=0)


def _shift(axes: Axes, offset: tuple[float, float]) -> ScaledTranslation:
    return ScaledTranslation(offset[0] / 72, offset[1] / 72, axes.figure.dpi_scale_trans)


def _wrapped(text: str, width: float, size: float) -> list[str]:
    if not text:
        return []
    letter = text_width(text) / len(text) * size / FONT_SIZE
    return textwrap.wrap(text, max(int(0.96 * width / letter), 10), break_on_hyphens=False)
