"""Figures: what they draw, on every shape of log, through the command and in a notebook."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import gapscope
from gapscope.render.figures import KINDS, columns
from gapscope.render.figures.chart import figure_of
from gapscope.render.figures.kinds import chart_of
from gapscope.render.figures.marks import colour_of
from gapscope.render.figures.output import save_chart
from gapscope.render.figures.sweep import CauseSeconds, SweepRun, sweep_chart
from tests.helpers import run_main
from tests.render.samples import HOSTILE_IDS, sample, sample_text

STARTS = {".png": b"\x89PNG", ".pdf": b"%PDF", ".svg": b"<?xml"}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "mixed.log"
    path.write_text(sample_text("mixed"))
    return path


@pytest.fixture(scope="module")
def diagnosis(log):
    return gapscope.load(log)


def drawn(name, kind=None, x=None, y=None):
    return figure_of(chart_of(sample(name), kind, x, y))


def words(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def areas(figure):
    """Of the boxes, by colour, in the data's units."""
    total = {}
    for patch in figure.axes[0].patches:
        corners, colour = patch.get_path().vertices.reshape(-1, 5, 2)[:, :4], to_hex(patch.get_facecolor())
        total[colour] = total.get(colour, 0) + np.ptp(corners, axis=1).prod(axis=1).sum()
    return total


@pytest.mark.parametrize(
    ("name", "kind"),
    [*(("starved", kind) for kind in KINDS), *(("eight-gpus", kind) for kind in ("causes", "timeline"))],
)
def test_nothing_falls_off_the_figure(name, kind):
    figure = drawn(name, kind)
    box = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    assert figure.bbox_inches.contains(box.x0, box.y0) and figure.bbox_inches.contains(box.x1, box.y1)
    assert figure.axes[0].get_title() and name in words(figure)


@pytest.mark.parametrize("name", ["timing-only", "timeline-only", "damaged", "no-calls"])
def test_a_poor_log_gives_a_figure_or_says_what_it_lacks(name):
    for kind in KINDS:
        try:
            assert drawn(name, kind).axes[0].has_data()
        except gapscope.GapscopeError as problem:
            assert str(problem).startswith(f"cannot draw {kind}: ")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("mixed", "causes"), ("two-gpus", "over-time"), ("long", "timeline"), ("mixed", "timeline")],
)
def test_areas_are_the_causes_shares(name, kind):
    analysis, figure = sample(name).main_run.analysis, drawn(name, kind)
    causes = [cause for cause, time in analysis.causes.items() if analysis.share(time.ms) >= 0.001]
    for patch in figure.axes[0].patches[:] if name == "mixed" and kind == "timeline" else ():
        if patch.get_path().vertices[:, 1].max() > 101:  # a worker's lane
            patch.remove()
    shown = np.array([areas(figure)[colour_of(cause)] for cause in causes])
    wanted = [analysis.share(analysis.causes[cause].ms) for cause in causes]
    assert shown / shown.sum() == pytest.approx(wanted, abs=0.005)


def test_only_estimates_are_marked():
    for name, is_estimated in (("mixed", True), ("measured", False)):
        figure = drawn(name, "causes")
        assert any(patch.get_hatch() for patch in figure.axes[0].patches) == is_estimated
        assert ("hatched: estimated" in words(figure)) == ("~" in words(figure)) == is_estimated
    assert "h_msm_ms (ms, estimated)" in words(drawn("old", x="h_msm_ms"))


def test_a_scatter_has_each_call_in_its_group():
    calls = sample("mixed").main_run.analysis.logged
    pinned, pageable = drawn("mixed", x="batch_add_ms", y="ntt_kernels_ms").axes[0].lines
    for line, flag in ((pinned, True), (pageable, False)):
        wanted = calls.filter(pinned=flag).select("batch_add_ms", "ntt_kernels_ms")
        assert line.get_xydata().tolist() == wanted.to_numpy().tolist()


def test_a_histogram_counts_every_call():
    for name in ("ntt_kernels_ms", "syntheses_running", "pinned", "circuits", "start_utc"):
        (bars,) = drawn("mixed", x=name).axes[0].patches
        assert bars.get_path().vertices[2::5, 1].sum() == 30


def test_a_long_log_is_resampled_with_a_notice_and_keeps_its_worst(monkeypatch):
    monkeypatch.setattr(columns, "MOST_POINTS", 200)
    figure = drawn("long", y="gpu_ms")
    shown_ms = np.concatenate([line.get_ydata() for line in figure.axes[0].lines])
    assert len(shown_ms) <= 200 and shown_ms.max() == sample("long").main_run.analysis.calls["gpu_ms"].max()
    assert "Resampled" in words(figure) and "Resampled" in words(drawn("long", "timeline"))


def test_names_stay_text(tmp_path):
    result, path = replace(sample("hostile"), name="a/$x^{$\udce9.log"), tmp_path / "figure.svg"
    for choice in (("waterfall",), (None, "gpu_ms", "job_id")):
        save_chart(chart_of(result, *choice), path)
        text = "".join(ElementTree.parse(path).getroot().itertext())
        assert HOSTILE_IDS[2] in text and "$x^{$" in text and "a/$" not in text
        save_chart(chart_of(result, *choice), tmp_path / "figure.png")


def test_a_sweep_shows_settings_causes_and_the_best():
    causes = [CauseSeconds("compute", "computing", 2, True), CauseSeconds("starved", "starved", 1, False)]
    runs = [
        SweepRun(name="$a$", settings={"workers": "2"}, seconds=3, causes=causes, standing="best"),
        SweepRun(name="b", seconds=3.2, low_seconds=2.9, high_seconds=3.5, standing="tied"),
    ]
    figure = figure_of(sweep_chart(runs))
    assert all(each in words(figure) for each in ("$a$: workers 2", "s, the best", "s, like the best"))
    assert areas(figure)[colour_of("compute")] == pytest.approx(2 * areas(figure)[colour_of("starved")])


def test_more_gpus_leave_the_area_of_the_same_work_as_it_is():
    runs = [
        SweepRun(
            name=cause, seconds=8 / gpus, gpus=gpus, causes=[CauseSeconds(cause, cause, 8 / gpus, False)]
        )
        for cause, gpus in (("compute", 1), ("starved", 4))
    ]
    drawn = areas(figure_of(sweep_chart(runs)))
    assert drawn[colour_of("compute")] == pytest.approx(drawn[colour_of("starved")])


@pytest.mark.parametrize("suffix", STARTS)
def test_the_command_writes_each_format(log, tmp_path, suffix):
    path = tmp_path / f"figure{suffix}"
    done = run_main("plot", log, "--kind", "partitions", "--skip-warmup", "-o", path)
    assert (done.returncode, done.stdout) == (0, f"Figure: {path}\n")
    assert path.read_bytes().startswith(STARTS[suffix]) and b"var(--" not in path.read_bytes()


def test_the_default_name_replaces_only_our_own_figure(log, tmp_path):
    (tmp_path / "mixed-causes.png").write_text("mine")
    for _ in range(2):
        assert run_main("plot", log, cwd=tmp_path).stdout == "Figure: mixed-causes-2.png\n"
    assert (tmp_path / "mixed-causes.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        (("--kind", "timline"), "Did you mean timeline?"),
        (("-o", "figure.svgz"), "Try figure.svg."),
        (("--x", "ntt_kernel"), "Did you mean ntt_kernels_ms?"),
        (("--y", "failure_seq"), "no call in this log has a value"),
        (("--kind", "causes", "--x", "gpu_ms"), "Give a kind, or x and y."),
    ],
)
def test_a_wrong_name_gets_one_line(log, tmp_path, flags, wanted):
    done = run_main("plot", log, *flags, cwd=tmp_path)
    assert done.returncode == 1 and wanted in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_notebook_gets_figures_and_keeps_its_settings(diagnosis):
    with matplotlib.rc_context({"font.size": 31, "svg.fonttype": "path"}):
        before = dict.copy(matplotlib.rcParams)
        assert diagnosis.plot("partitions")._repr_png_().startswith(STARTS[".png"])
        own = Figure()
        left, right = own.subplots(1, 2)
        assert diagnosis.plot(y="gpu_ms", ax=right) is own
        assert right.has_data() and not left.has_data()
        assert dict.copy(matplotlib.rcParams) == before


def test_a_notebook_shows_the_verdict_and_the_findings(diagnosis):
    findings, page = diagnosis.to_pandas("findings"), diagnosis._repr_html_()
    assert findings["id"].tolist() == [each["id"] for each in diagnosis.to_dict()["runs"][0]["findings"]]
    assert findings["title"][0] in page and "<svg" in page
    assert "var(--" not in page and "<style" not in page


def test_a_notebook_predicts_as_the_command_does(diagnosis, log):
    printed = json.loads(run_main("whatif", log, "--pinned", "--faster", "prep=2", "--json").stdout)
    assert json.loads(json.dumps(diagnosis.whatif(pinned=True, faster={"prep": 2}))) == printed


def test_a_verdict_needs_no_matplotlib_and_a_figure_no_pyplot(log):
    program = (
        f"import sys, gapscope.cli.presenting; d = gapscope.load({str(log)!r}); repr(d);"
        "assert 'matplotlib' not in sys.modules; d.plot(); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
