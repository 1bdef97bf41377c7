"""The table of samples, and which of nvidia-smi's columns fill it."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl

# Null means that the file does not say. A share is from 0 to 1.
SAMPLES = pl.Schema(
    {
        "line": pl.Int64(),
        "card": pl.Int32(),  # tells the file's cards apart, from 0 in order of appearance; never null
        "tick": pl.Int64(),  # counts that card's samples, from 0; never null
        "local_time": pl.Datetime("ms"),  # as written, in the host's zone; dmon cuts it to the second
        "index": pl.Int32(),  # nvidia-smi's number for the card, which need not be CUDA's
        "name": pl.String(),
        "uuid": pl.String(),
        "bus": pl.String(),
        "utilisation_share": pl.Float64(),  # kernels and pinned copies alike
        "memory_utilisation_share": pl.Float64(),
        "sm_activity_share": pl.Float64(),  # dmon --gpm-metrics 2
        "memory_used_bytes": pl.Int64(),
        "memory_total_bytes": pl.Int64(),
        "power_watts": pl.Float64(),  # on recent cards, the mean of the last second
        "power_instant_watts": pl.Float64(),
        "power_limit_watts": pl.Float64(),
        "sm_clock_hz": pl.Float64(),
        "sm_clock_max_hz": pl.Float64(),
        "memory_clock_hz": pl.Float64(),
        "temperature_celsius": pl.Float64(),
        "memory_temperature_celsius": pl.Float64(),
        "performance_state": pl.Int32(),  # 0 is the fastest
        "throttled_by_power_cap": pl.Boolean(),
        "throttled_by_heat": pl.Boolean(),
        "throttled_by_power_brake": pl.Boolean(),
        "throttled_by_hardware": pl.Boolean(),  # heat or the power brake, where the card does not say which
        "throttled_by_setting": pl.Boolean(),  # application clocks
        "link_generation": pl.Int32(),
        "link_generation_max": pl.Int32(),
        "link_width": pl.Int32(),
        "link_width_max": pl.Int32(),
        "pcie_rx_bytes_per_s": pl.Float64(),  # to the card, over a moment; dmon's MB are taken as 10^6 bytes
        "pcie_tx_bytes_per_s": pl.Float64(),
        "pcie_rx_mean_bytes_per_s": pl.Float64(),  # over the whole interval: dmon --gpm-metrics 20,21
        "pcie_tx_mean_bytes_per_s": pl.Float64(),
    }
)


class _Unit(NamedTuple):
    written: str  # a pattern for what may follow the number
    scale: float
    most: float  # as written; anything above is damage


_PERCENT, _MIB, _WATTS = _Unit("%", 0.01, 100), _Unit("MiB", 2**20, 1e7), _Unit("W", 1, 1e4)
_MHZ, _CELSIUS, _COUNT = _Unit("MHz", 1e6, 1e5), _Unit("C", 1, 200), _Unit("x", 1, 1024)
_MB_PER_S, _MIB_PER_S = _Unit("MB/s", 1e6, 1e7), _Unit("MiB/s", 2**20, 1e7)
# Each column's unit, and its headings in --query-gpu and in dmon, the best first.
_FIGURES = {
    "index": (_COUNT, "index gpu"),
    "utilisation_share": (_PERCENT, "utilization.gpu sm"),
    "memory_utilisation_share": (_PERCENT, "utilization.memory mem"),
    "sm_activity_share": (_PERCENT, "smutil"),
    "memory_used_bytes": (_MIB, "memory.used fb"),
    "memory_total_bytes": (_MIB, "memory.total"),
    "power_watts": (_WATTS, "power.draw power.draw.average gpu.power.draw.average pwr"),
    "power_instant_watts": (_WATTS, "power.draw.instant gpu.power.draw.instant"),
    "power_limit_watts": (_WATTS, "enforced.power.limit gpu.power.current_limit power.limit"),
    "sm_clock_hz": (_MHZ, "clocks.current.sm clocks.sm clocks.current.graphics clocks.gr pclk"),
    "sm_clock_max_hz": (_MHZ, "clocks.max.sm clocks.max.graphics clocks.max.gr"),
    "memory_clock_hz": (_MHZ, "clocks.current.memory clocks.mem mclk"),
    "temperature_celsius": (_CELSIUS, "temperature.gpu gtemp temp"),
    "memory_temperature_celsius": (_CELSIUS, "temperature.memory mtemp"),
    "performance_state": (_COUNT, "pstate"),
    "link_generation": (_COUNT, "pcie.link.gen.gpucurrent pcie.link.gen.current"),
    "link_generation_max": (_COUNT, "pcie.link.gen.max"),
    "link_width": (_COUNT, "pcie.link.width.current"),
    "link_width_max": (_COUNT, "pcie.link.width.max"),
    "pcie_rx_bytes_per_s": (_MB_PER_S, "rxpci"),
    "pcie_tx_bytes_per_s": (_MB_PER_S, "txpci"),
    "pcie_rx_mean_bytes_per_s": (_MIB_PER_S, "pcirx"),
    "pcie_tx_mean_bytes_per_s": (_MIB_PER_S, "pcitx"),
}
_TEXTS = {"name": "name gpu_name", "uuid": "uuid gpu_uuid", "bus": "pci.bus_id gpu_bus_id"}
# NVML's bit for each reason, and dmon's column for it.
_REASONS = {
    "throttled_by_setting": ({"applications_clocks_setting": 0x2}, None),
    "throttled_by_power_cap": ({"sw_power_cap": 0x4}, "pviol"),
    "throttled_by_hardware": ({"hw_slowdown": 0x8}, None),
    "throttled_by_heat": ({"sw_thermal_slowdown": 0x20, "hw_thermal_slowdown": 0x40}, "tviol"),
    "throttled_by_power_brake": ({"hw_power_brake_slowdown": 0x80}, None),
}
_REASON = "clocks_event_reasons."
_NO_VALUE = r"(?i)^(?:|-|n/a|err!|not supported|\[.*\])$"  # [N/A], [GPU is lost] and the like
MEASURES = tuple(name for name in (*_FIGURES, *_REASONS) if name != "index")
_UNREAD = r"\w+(?:\.\w+)+|count|serial|\w+_(?:version|mode|cap|active|serial)"


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading)


_HEADINGS = {
    _letters(name): name
    for name in (
        *(name for _, names in _FIGURES.values() for name in names.split()),
        *(name for names in _TEXTS.values() for name in names.split()),
        *(_REASON + name for bits, _ in _REASONS.values() for name in bits),
        *(f"{_REASON}active", "timestamp", "date", "time"),
    )
}


def plain_heading(heading: str) -> str:
    """As nvidia-smi spells it, where only case, a unit or the marks between its words differ."""
    name = re.sub(r"[\[(].*", "", heading).strip(' \t\xa0"#').lower()
    return _HEADINGS.get(_letters(name).replace("throttlereasons", "eventreasons"), name)


def foreign_headings(headings: Iterable[str]) -> list[str]:
    """Of a query's plain headings, those that are not read and do not look like nvidia-smi's own."""
    return [
        each
        for each in headings
        if each and each not in _HEADINGS.values() and not re.fullmatch(_UNREAD, each)
    ]


def read_cells(cells: Mapping[str, pl.Expr]) -> tuple[dict[str, pl.Expr], pl.Expr]:
    """The columns that these cells, by heading, give; and whether a row has a cell that cannot be read."""
    columns, faults = {}, [pl.lit(False)]

    def checked(heading: str, value: pl.Expr) -> pl.Expr:
        faults.append((value.is_null() & ~cells[heading].str.contains(_NO_VALUE)).fill_null(False))
        return value

    def figure(heading: str, unit: _Unit) -> pl.Expr:
        digits = cells[heading].str.extract(rf"^P?(\d+(?:[.,]\d+)?)\s*(?:{unit.written})?$")
        number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return checked(heading, pl.when(number <= unit.most).then(number * unit.scale))

    def is_active(heading: str) -> pl.Expr:
        if heading not in cells:
            return pl.lit(None, pl.Boolean)
        states = {"active": True, "not active": False}
        return checked(heading, cells[heading].str.to_lowercase().replace_strict(states, default=None))

    for column, (unit, headings) in _FIGURES.items():
        if found := [figure(heading, unit) for heading in headings.split() if heading in cells]:
            columns[column] = pl.coalesce(found)
    for column, headings in _TEXTS.items():
        if found := [cells[heading] for heading in headings.split() if heading in cells]:
            columns[column] = pl.when(~found[0].str.contains(_NO_VALUE)).then(found[0])
    mask = pl.lit(None, pl.Int64)
    if (active := f"{_REASON}active") in cells:
        digits = cells[active].str.extract(r"^0[xX]([0-9a-fA-F]+)$")
        mask = checked(active, digits.str.to_integer(base=16, strict=False))
    for column, (bits, violation) in _REASONS.items():
        sources = [
            mask & sum(bits.values()) > 0,
            pl.any_horizontal(is_active(_REASON + name) for name in bits),
        ]
        if violation in cells:
            sources.append(figure(str(violation), _PERCENT) > 0)
        columns[column] = pl.coalesce(sources)
    return columns, pl.any_horizontal(faults)
