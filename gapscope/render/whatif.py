"""A prediction or a ranking, on the terminal and as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gapscope.analysis import Analysis
from gapscope.model.advice import Advice, Answer, Baseline, Prediction
from gapscope.model.vocabulary import Term
from gapscope.render.advice import (
    HARDWARE_QUESTION,
    HardwareRow,
    decimal_places,
    fixes,
    hardware_basis,
    hardware_rows,
    seconds,
)
from gapscope.render.console import labelled, plain
from gapscope.util.text import counted, duration, percent

SCHEMA = 1
_LEAST_SHARE_SHOWN = 0.005
_BAR_CELLS = 24
Terms = Mapping[str, Term]


def whatif_data(analysis: Analysis, result: Answer | Advice, notes: list[str]) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "run": analysis.run.number,
        **result.to_json(),
        "notes": [*notes, *result.notes],
    }


def print_whatif(screen: Console, terms: Terms, result: Answer | Advice, notes: list[str]) -> None:
    body = _answer(terms, result) if isinstance(result, Answer) else _ranking(terms, result)
    closing = (labelled("Note", note) for note in (*notes, *result.notes))
    screen.print(Group(*body, labelled("Replay", _match(result.baseline)), *closing))


def _answer(terms: Terms, answer: Answer) -> Iterator[RenderableType]:
    baseline, prediction = answer.baseline, answer.prediction
    yield plain(f"{prediction.label}: {prediction.gain}.", "bold")
    yield labelled(
        "Seconds a proof", f"{_figure(baseline.seconds_per_proof)} before, {seconds(prediction, ' after')}."
    )
    if baseline.cost_per_proof is not None and prediction.cost_per_proof is not None:
        before, after = _figure(baseline.cost_per_proof), _figure(prediction.cost_per_proof)
        scaled = ", at a price in proportion to the GPUs" * ("--gpus " in prediction.flags)
        yield labelled("Cost a proof", f"{before} before, {after} after{scaled}.")
    yield labelled("Next bottleneck", f"{_bottleneck(terms, prediction)}.")
    yield Padding(_causes(terms, baseline, prediction), (1, 0, 1, 2), expand=False)
    yield labelled(f"How ({prediction.takes})", " ".join([prediction.how, *prediction.notes]))
    yield from (labelled("Extrapolates", text) for text in prediction.extrapolations)


def _causes(terms: Terms, baseline: Baseline, prediction: Prediction) -> Table:
    table = Table("seconds a proof", "before", "after", "", box=None, header_style="dim", pad_edge=False)
    table.columns[1].justify = table.columns[2].justify = "right"
    longest = max(baseline.seconds_per_proof, prediction.seconds_per_proof)
    places = decimal_places(longest)
    for cause in sorted(terms, key=lambda cause: (cause != "compute", -prediction.causes[cause])):
        before, after = (each.causes[cause] * each.seconds_per_proof for each in (baseline, prediction))
        if max(before, after) >= _LEAST_SHARE_SHOWN * longest:
            bar = Text("▒" * round(after / longest * _BAR_CELLS), "green" if cause == "compute" else "yellow")
            table.add_row(terms[cause].label, f"{before:.{places}f}", f"{after:.{places}f}", bar)
    return table


def _ranking(terms: Terms, advice: Advice) -> Iterator[RenderableType]:
    baseline, ranked, hardware = advice.baseline, fixes(advice), hardware_rows(advice)
    yield plain(advice.verdict, "bold")
    cost = "" if baseline.cost_per_proof is None else f", at a cost of {_figure(baseline.cost_per_proof)}"
    now = _figure(baseline.seconds_per_proof)
    yield plain(f"A proof now takes {now} s{cost}. Bottleneck: {_bottleneck(terms, baseline)}.")

    priced = baseline.cost_per_proof is not None
    if ranked:
        yield Padding(_fixes_table(terms, advice, priced), (1, 0, 0, 0), expand=False)
    if hardware:
        yield Text()
        yield plain("") + plain(HARDWARE_QUESTION, "bold") + plain(f" {hardware_basis(advice)}")
        yield _hardware_table(hardware, priced)
    yield Text()
    named = [("All together" if each is advice.best else each.label, each) for each in ranked]
    named += [(row.option, row.prediction) for row in hardware if row.prediction]
    for name, each in named:
        how = labelled(name, " ".join([each.how, *each.notes]))
        yield how + plain(f" Replay it with: gapscope whatif LOG {each.flags}", "dim")
    yield from (labelled(*line) for line in _closing(advice, [each for _, each in named]))


def _closing(advice: Advice, shown: list[Prediction]) -> Iterator[tuple[str, str]]:
    for text in dict.fromkeys(text for each in shown for text in each.extrapolations):
        yield "* Extrapolates", text
    if useless := [each for each in advice.ranking if each.gains_nothing]:
        names = (each.label + f" ({each.gain})" * (each.high_gain_share < 0) for each in useless)
        yield "Would gain nothing", "; ".join(names) + "."
    for each in advice.unranked:
        if not each.is_purchase and not each.is_already_so:
            yield "Would not help" if each.is_ruled_out else "Not ranked", f"{each.label}. {each.reason}"


def _table(*titles: str) -> Table:
    table = Table(*titles, box=None, header_style="dim", pad_edge=False, padding=(0, 2, 0, 0))
    table.columns[1].justify = "right"
    table.columns[1].no_wrap = table.columns[2].no_wrap = True
    return table


def _fixes_table(terms: Terms, advice: Advice, priced: bool) -> Table:
    table = _table("action", "saves", "seconds a proof", *["cost"] * priced, "takes", "next bottleneck")
    for number, each in enumerate(fixes(advice), start=1):
        table.add_row(
            ("   All together" if each is advice.best else f"{number}. {each.label}")
            + " *" * each.extrapolates,
            percent(each.gain_share),
            seconds(each),
            *[_cost(each)] * priced,
            each.takes,
            terms[each.next_bottleneck].label if each.next_bottleneck else "",
        )
    return table


def _hardware_table(rows: list[HardwareRow], priced: bool) -> Table:
    table = _table("hardware", "saves", "seconds a proof", *["cost"] * priced, "")
    for option, saves, seconds_a_proof, words, each in rows:
        detail = f"{each.label}." + " *" * each.extrapolates if each else words
        table.add_row(option, saves, seconds_a_proof, *[_cost(each)] * priced, plain(detail))
    return table


def _cost(prediction: Prediction | None) -> str:
    return _figure(prediction.cost_per_proof) if prediction and prediction.cost_per_proof else ""


def _bottleneck(terms: Terms, result: Baseline | Prediction) -> str:
    cause = result.bottleneck if isinstance(result, Baseline) else result.next_bottleneck
    if cause is None or cause == "compute":
        return f"the kernels themselves, about {percent(result.causes['compute'])} of the time"
    return f"{terms[cause].label}, about {percent(result.causes[cause])} of the time"


def _match(baseline: Baseline) -> str:
    calls = counted(baseline.replayed_calls, "call")
    if baseline.is_sample:
        calls = f"a sample of {baseline.replayed_calls:,} of the {baseline.calls:,} calls"
    return (
        f"Unchanged, {calls} replay to {duration(baseline.replayed_ms)} against the log's "
        f"{duration(baseline.logged_ms)} ({round(baseline.error_share, 3) + 0:+.1%}) in its order at the "
        f"lock, and to {round(baseline.free_error_share, 3) + 0:+.1%} running free, as a prediction does."
    )


def _figure(value: float) -> str:
    return f"{value:.{decimal_places(value)}f}"
