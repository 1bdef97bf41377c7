"""The estimate against hardware truth: slow links, a small card, too few cores and a card that slows."""

import lzma
from dataclasses import fields
from typing import get_args

import pytest

import gapscope
from gapscope.adapters.cuzk.estimate.parameters import Fitting, Parameters, Ranges
from tests.analysis.accuracy import check_estimates
from tests.daemon import porep_jobs, simulate
from tests.helpers import RECORDINGS, ROOT, load_text

PACKED = sorted(path.name.removesuffix(".log.xz") for path in RECORDINGS.glob("*.log.xz"))


@pytest.mark.parametrize("name", PACKED)
def test_from_the_log_alone(name):
    check_estimates(gapscope.load(RECORDINGS / f"{name}.log.xz"), name, error_points=2.5, range_points=23)


@pytest.mark.parametrize("name", ["small-card-pageable", "sampled-pageable", "link2-pageable"])
def test_the_range_allows_for_another_card_or_host_where_an_upload_hides_the_kernels(name):
    lines = lzma.decompress((RECORDINGS / f"{name}.log.xz").read_bytes()).decode().splitlines()
    diagnosis = load_text("\n".join(line for line in lines if "CUZK_NTT_H" not in line))
    check_estimates(diagnosis, name, error_points=7, range_points=65)


def test_the_method_page_gives_every_constant_with_its_value_and_basis():
    page = (ROOT / "docs" / "method.md").read_text()
    for field in (*fields(Parameters), *fields(Ranges), *fields(Fitting)):
        if not field.name.endswith("_scale"):
            values = field.default if isinstance(field.default, tuple) else [field.default]
            shown = ", ".join(f"{value:.10g}" for value in values)
            assert f"| `{field.name}` | {shown} | {get_args(field.type)[1]} |" in page


def causes_ms(**config):
    causes = load_text(simulate(jobs=porep_jobs(6), jitter=0.01, **config).text).to_polars("causes")
    return dict(causes.select("cause", "ms").rows())


def in_jobs(numbers, usual_ms, slow_ms):
    return lambda rng, call: slow_ms if int(call.job.id[-1]) in numbers else usual_ms


@pytest.mark.parametrize("dialect", ["lock-timed", "prestage"])
def test_slower_kernels_are_computing_not_host_work(dialect):
    steady, slowed = causes_ms(dialect=dialect), causes_ms(dialect=dialect, msm=in_jobs({3, 4}, 1125, 1800))
    assert slowed["compute"] - steady["compute"] > 0.9 * 20 * (1800 - 1125)
    assert slowed["lock_overhead"] - steady["lock_overhead"] < 0.1 * 20 * (1800 - 1125)


def test_one_slow_call_is_not_a_slow_card():
    def msm_ms(rng, call):
        return 3000 if call.partition == 5 else 1125

    assert causes_ms(msm=msm_ms)["compute"] == pytest.approx(causes_ms()["compute"], rel=0.02)


def test_slow_batch_additions_do_not_take_away_an_h_msm_that_is_too_short_for_such_a_link():
    assert causes_ms(batch=9000)["compute"] > 0.6 * causes_ms()["compute"]


def test_a_link_that_slows_down_is_not_slower_kernels():
    """At 6 GB/s the H points take 2,150 ms, and an eighth of the kernels follows them."""
    slowed = causes_ms(
        msm=in_jobs({3, 4}, 1125, 2280),
        batch=in_jobs({3, 4}, 830, 5750),
        pinned_upload=in_jobs({3, 4}, 295, 2080),
    )
    assert slowed["compute"] == pytest.approx(causes_ms()["compute"], rel=0.03)
