"""A prediction or a ranking, on the terminal and as JSON."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gapscope.analysis import Analysis
from gapscope.analysis.advice import Advice, Answer, Baseline, Prediction
from gapscope.core.text import counted, duration, percent
from gapscope.core.vocabulary import Term
from gapscope.render.console import plain
from gapscope.render.labels import gain

SCHEMA = 1
_LEAST_SHARE_SHOWN = 0.005
_BAR_CELLS = 24
Terms = Mapping[str, Term]


def whatif_data(analysis: Analysis, result: Answer | Advice, notes: list[str]) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "run": analysis.trace.run,
        **result.to_json(),
        "notes": [*notes, *result.notes],
    }


def print_whatif(screen: Console, terms: Terms, result: Answer | Advice, notes: list[str]) -> None:
    body = _answer(terms, result) if isinstance(result, Answer) else _ranking(terms, result)
    closing = [("Replay", _match(result.baseline)), *(("Note", note) for note in (*notes, *result.notes))]
    screen.print(Group(*body, *labelled(closing)))


def _answer(terms: Terms, answer: Answer) -> Iterator[RenderableType]:
    baseline, prediction = answer.baseline, answer.prediction
    yield plain(f"{prediction.label}: {gain(prediction)}.", "bold")
    lines = [
        (
            "Seconds a proof",
            f"{_figure(baseline.seconds_per_proof)} before, {_seconds_after(prediction, ' after')}.",
        ),
    ]
    if baseline.cost_per_proof is not None and prediction.cost_per_proof is not None:
        before, after = _figure(baseline.cost_per_proof), _figure(prediction.cost_per_proof)
        scaled = ", at a price in proportion to the GPUs" * ("--gpus " in prediction.flags)
        lines.append(("Cost a proof", f"{before} before, {after} after{scaled}."))
    lines.append(("Next bottleneck", f"{_bottleneck(terms, prediction)}."))
    yield from labelled(lines)
    yield Padding(_causes(terms, baseline, prediction), (1, 0, 1, 2), expand=False)
    yield from labelled([(f"How ({prediction.takes})", " ".join([prediction.how, *prediction.notes]))])
    yield from labelled(("Extrapolates", text) for text in prediction.extrapolations)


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
    baseline = advice.baseline
    yield plain(
        advice.first_fix or "No setting or upgrade that the model knows would gain much here.", "bold"
    )
    cost = "" if baseline.cost_per_proof is None else f", at a cost of {_figure(baseline.cost_per_proof)}"
    seconds = _figure(baseline.seconds_per_proof)
    yield plain(f"A proof now takes {seconds} s{cost}. Bottleneck: {_bottleneck(terms, baseline)}.")

    gaining = [each for each in advice.ranking if not each.gains_nothing]
    if gaining or advice.best:
        yield Padding(_ranking_table(terms, gaining, advice.best), (1, 0), expand=False)
    lines = [("Best together", f"{advice.best.label} ({advice.best.flags}).")] if advice.best else []
    lines += [
        (f"{n}. {each.label}", " ".join([each.how, *each.notes])) for n, each in enumerate(gaining, start=1)
    ]
    if useless := [each for each in advice.ranking if each.gains_nothing]:
        named = (each.flags + (f" ({gain(each)})" if each.high_gain_share < 0 else "") for each in useless)
        lines.append(("Would gain nothing", ", ".join(named) + "."))
    shown = [*gaining, *filter(None, [advice.best])]
    lines += [("* Extrapolates", t) for t in dict.fromkeys(t for each in shown for t in each.extrapolations)]
    lines += [
        ("Not ranked", f"{each.label}. {each.reason}") for each in advice.unranked if not each.is_already_so
    ]
    if done := [each.id for each in advice.unranked if each.is_already_so]:
        lines.append(("Already so", ", ".join(f"--{name}" for name in done) + "."))
    yield from labelled(lines)


def _ranking_table(terms: Terms, gaining: list[Prediction], best: Prediction | None) -> Table:
    rows = [(f"{n}.", each.flags, each) for n, each in enumerate(gaining, start=1)]
    rows += [("", "best together", best)] if best else []
    priced = rows[0][2].cost_per_proof is not None
    titles = ["", "change", "saves", "seconds a proof", *["cost"] * priced, "takes", "next bottleneck"]
    table = Table(*titles, box=None, header_style="dim", pad_edge=False, padding=(0, 2, 0, 0))
    table.columns[2].justify = "right"
    for number, name, each in rows:
        table.add_row(
            number,
            name + " *" * each.extrapolates,
            percent(each.gain_share),
            _seconds_after(each),
            *[_figure(each.cost_per_proof or 0)] * priced,
            each.takes,
            terms[each.next_bottleneck].label if each.next_bottleneck else "",
        )
    return table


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


def _seconds_after(prediction: Prediction, word: str = "") -> str:
    places = decimal_places(prediction.seconds_per_proof)
    low, high = prediction.low_seconds_per_proof, prediction.high_seconds_per_proof
    return f"{prediction.seconds_per_proof:.{places}f}{word} ({low:.{places}f} to {high:.{places}f})"


def _figure(value: float) -> str:
    return f"{value:.{decimal_places(value)}f}"


def decimal_places(value: float) -> int:
    """Enough for three figures."""
    return max(2 - int(f"{value:.2e}".partition("e")[2]), 0)


def labelled(lines: Iterable[tuple[str, str]]) -> Iterator[Text]:
    return (plain("") + plain(f"{label}: ", "bold") + plain(text) for label, text in lines)
