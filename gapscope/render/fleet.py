"""A fleet in words, which all its outputs share; and on the terminal and as Markdown."""

from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from gapscope.app.fleet import Fleet
from gapscope.render.console import labelled, plain
from gapscope.render.markdown_blocks import as_text, bullets, document, table, titled
from gapscope.util.text import counted, percent

_COLUMNS = ("Host", "State", "GPU-seconds a proof", "Time lost", "Look at")
_MOST_HOSTS_WITH_GPUS = 12


def headline(fleet: Fleet) -> str:
    count, first = len(fleet.ranked), fleet.ranked[0]
    if sick := sum(bool(host.trouble) for host in fleet.ranked):
        needs = "needs" if sick == 1 else "need"
        return f"{sick:,} of {counted(count, 'host')} {needs} attention, first {first.name} ({first.state})."
    window_ms, lost_ms = (
        sum(getattr(host, name) for host in fleet.hosts) for name in ("window_ms", "lost_ms")
    )
    if not window_ms:
        return "These logs hold no GPU time to account for."
    worst = "is the slowest" if first.gpu_seconds_per_proof else "loses the largest share"
    lost = percent(lost_ms / window_ms)
    return f"{counted(count, 'host')} lost about {lost} of their GPU time. {first.name} {worst}."


def shared(fleet: Fleet) -> str | None:
    return f"On every host: {'; '.join(fleet.shared.values())}." if fleet.shared else None


def print_fleet(screen: Console, fleet: Fleet, written: list[str]) -> None:
    screen.print(plain(headline(fleet), "bold"))
    grid = Table(*_COLUMNS, box=None, header_style="dim")
    for row in _rows(fleet):
        grid.add_row(*(plain(cell, "bold red" if n == 1 else "") for n, cell in enumerate(row)))
    screen.print(Padding(grid, (1, 0), expand=False))
    for line in filter(None, [shared(fleet)]):
        screen.print(plain(line))
    for line in _differences(fleet):
        screen.print(labelled("Differs", line, "bold yellow"))
    for line in written:
        screen.print(plain(line), soft_wrap=True)


def render_fleet_markdown(fleet: Fleet) -> str:
    return document(
        f"## gapscope: {counted(len(fleet.ranked), 'host')}",
        f"**{as_text(headline(fleet))}**",
        table(list(_COLUMNS), "llrrl", [list(row) for row in _rows(fleet)]),
        as_text(shared(fleet) or ""),
        titled("Unlike the rest", bullets(_differences(fleet))),
    )


def _rows(fleet: Fleet) -> Iterator[tuple[str, ...]]:
    def lost(lost_ms: float, window_ms: float) -> str:
        return f"about {percent(lost_ms / window_ms)}" if window_ms else ""

    for host in fleet.ranked:
        pace = f"{host.gpu_seconds_per_proof:.1f}" if host.gpu_seconds_per_proof else ""
        yield host.name, host.state, pace, lost(host.lost_ms, host.window_ms), fleet.own_finding(host) or ""
        for gpu in host.gpus if len(host.gpus) > 1 and len(fleet.ranked) <= _MOST_HOSTS_WITH_GPUS else ():
            own = "" if gpu.top_finding in fleet.shared.values() else gpu.top_finding
            yield f"{host.name}, GPU {gpu.gpu}", "", "", lost(gpu.lost_ms, gpu.window_ms), own or ""


def _differences(fleet: Fleet) -> list[str]:
    return [f"{host.name}: {' '.join(host.differs)}" for host in fleet.ranked if host.differs]
