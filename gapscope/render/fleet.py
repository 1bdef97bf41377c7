"""A fleet in words, which all its outputs share, and as a document."""

from collections.abc import Iterator

from gapscope.app.fleet import Fleet
from gapscope.render.document import Block, Row, Span, Table, note, paragraph
from gapscope.render.history import are_worth_a_table, days_table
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
    if not fleet.proves_one_thing:
        worst = "comes first. They prove different things, so only like hosts' paces are compared"
    lost = percent(lost_ms / window_ms)
    return f"{counted(count, 'host')} lost about {lost} of their GPU time. {first.name} {worst}."


def shared(fleet: Fleet) -> str | None:
    return f"On every host: {'; '.join(fleet.shared.values())}." if fleet.shared else None


def fleet_document(fleet: Fleet) -> Iterator[Block]:
    yield paragraph(headline(fleet), "strong")
    yield Table(_COLUMNS, "llrrl", list(_rows(fleet)))
    if on_every_host := shared(fleet):
        yield paragraph(on_every_host)
    for host in fleet.ranked:
        if host.differs:
            yield note("Differs", f"{host.name}: {' '.join(host.differs)}", "warning")
    if any(are_worth_a_table(host.days) for host in fleet.ranked):
        rows = [("" if n else host.name, day) for host in fleet.ranked for n, day in enumerate(host.days)]
        yield days_table([day for _, day in rows], [name for name, _ in rows])


def _rows(fleet: Fleet) -> Iterator[Row]:
    def lost(lost_ms: float, window_ms: float) -> str:
        return f"about {percent(lost_ms / window_ms)}" if window_ms else ""

    for host in fleet.ranked:
        pace = f"{host.gpu_seconds_per_proof:.1f}" if host.gpu_seconds_per_proof else ""
        state = Span(host.state, "alarm")
        yield host.name, state, pace, lost(host.lost_ms, host.window_ms), fleet.own_finding(host) or ""
        for gpu in host.gpus if len(host.gpus) > 1 and len(fleet.ranked) <= _MOST_HOSTS_WITH_GPUS else ():
            own = "" if gpu.top_finding in fleet.shared.values() else gpu.top_finding
            yield f"{host.name}, GPU {gpu.gpu}", "", "", lost(gpu.lost_ms, gpu.window_ms), own or ""
