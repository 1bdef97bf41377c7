"""A prediction or a ranking, as a document and as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from math import isclose
from typing import Any

from gapscope.app.whatif import Forecast, WrittenConfig
from gapscope.model.actions import RESTART_REMINDER
from gapscope.model.advice import Advice, Answer, Baseline, Prediction
from gapscope.model.vocabulary import Term
from gapscope.render.advice import (
    HARDWARE_QUESTION,
    HardwareRow,
    action_name,
    decimal_places,
    fixes,
    hardware_basis,
    hardware_rows,
    seconds,
    settings_blocks,
    takes,
)
from gapscope.render.document import Block, Code, Paragraph, Row, Span, Table, note, paragraph
from gapscope.render.labels import resolved_window
from gapscope.render.run_tables import cause_bar
from gapscope.util.text import counted, duration, listed, percent

SCHEMA = 1
_LEAST_SHARE_SHOWN = 0.005
Terms = Mapping[str, Term]


def whatif_data(forecast: Forecast) -> dict[str, Any]:
    result, written = forecast.result, forecast.written
    return {
        "schema": SCHEMA,
        "run": forecast.analysis.run.number,
        **result.to_json(),
        "notes": [*_window(forecast), *forecast.notes, *result.notes],
        "config_problems": list(forecast.config_problems),
        "written_config": written and {**asdict(written), "path": str(written.path)},
    }


def whatif_document(forecast: Forecast) -> Iterator[Block]:
    terms, result = forecast.analysis.vocabulary.causes, forecast.result
    # A written file's difference shows the settings, so then they need no block to paste.
    pastes = forecast.written is None
    yield from (
        _answer(terms, result, pastes) if isinstance(result, Answer) else _ranking(terms, result, pastes)
    )
    yield note("Replay", _match(result.baseline))
    yield from (note("Note", text) for text in (*_window(forecast), *forecast.notes, *result.notes))
    yield from (note("Configuration", text, "caution") for text in forecast.config_problems)
    if forecast.written:
        yield from _written(forecast.written)


def _window(forecast: Forecast) -> list[str]:
    return [f"The window is {window}."] if (window := resolved_window(forecast.analysis)) else []


def _written(written: WrittenConfig) -> Iterator[Block]:
    if not written.difference:
        yield paragraph(f"Wrote {written.path}, an unchanged copy: there is no setting to change.", "strong")
    else:
        yield paragraph(f"Wrote {written.path}.", "strong")
        yield Code(written.difference)
        yield paragraph(f"Copy it over the daemon's own file. {RESTART_REMINDER}")
    yield from (note("Check", text, "caution") for text in written.warnings)
    yield from (note("Not in the file", text) for text in written.other_steps)


def _answer(terms: Terms, answer: Answer, pastes: bool) -> Iterator[Block]:
    baseline, prediction = answer.baseline, answer.prediction
    yield paragraph(f"{prediction.label}: {prediction.gain}.", "strong")
    yield note(
        "Seconds a proof", f"{_figure(baseline.seconds_per_proof)} before, {seconds(prediction, ' after')}."
    )
    before, after = baseline.cost_per_proof, prediction.cost_per_proof
    if before is not None and after is not None:
        is_same_price = isclose(before / baseline.seconds_per_proof, after / prediction.seconds_per_proof)
        scaled = "" if is_same_price else ", at a price in proportion to the GPUs"
        yield note("Cost a proof", f"{_figure(before)} before, {_figure(after)} after{scaled}.")
    yield note("Next bottleneck", f"{_bottleneck(terms, prediction)}.")
    yield _causes(terms, baseline, prediction)
    yield note(f"How ({prediction.takes})", " ".join([prediction.how, *prediction.notes]))
    yield from settings_blocks(prediction.settings if pastes else ())
    yield from (note("Extrapolates", text) for text in prediction.extrapolations)


def _causes(terms: Terms, baseline: Baseline, prediction: Prediction) -> Table:
    longest = max(baseline.seconds_per_proof, prediction.seconds_per_proof)
    places = decimal_places(longest)
    rows: list[Row] = []
    for cause in sorted(terms, key=lambda cause: (cause != "compute", -prediction.causes[cause])):
        before, after = (each.causes[cause] * each.seconds_per_proof for each in (baseline, prediction))
        if max(before, after) >= _LEAST_SHARE_SHOWN * longest:
            bar = cause_bar(cause, round(after / longest, 2), is_estimated=True)
            rows.append([terms[cause].label, f"{before:.{places}f}", f"{after:.{places}f}", bar])
    return Table(["seconds a proof", "before", "after", ""], "lrrl", rows)


def _ranking(terms: Terms, advice: Advice, pastes: bool) -> Iterator[Block]:
    baseline, hardware = advice.baseline, _hardware_that_may_help(advice)
    yield paragraph(advice.verdict, "strong")
    yield from settings_blocks(advice.settings if pastes else ())
    cost = "" if baseline.cost_per_proof is None else f", at a cost of {_figure(baseline.cost_per_proof)}"
    now = _figure(baseline.seconds_per_proof)
    yield paragraph(f"A proof now takes {now} s{cost}. Bottleneck: {_bottleneck(terms, baseline)}.")
    yield _fixes_table(terms, advice)
    if hardware:
        yield Paragraph([Span(HARDWARE_QUESTION, "strong"), Span(f" {hardware_basis(advice)}")])
        yield _hardware_table(advice, hardware)
    named = [(_fix_name(advice, each), each) for each in fixes(advice)]
    named += [(row.option, row.prediction) for row in hardware if row.prediction]
    said: dict[str, str] = {}  # under which name each step stands
    for name, each in named:
        earlier = list(dict.fromkeys(f'"{said[step.text]}"' for step in each.steps if step.text in said))
        texts = [text for text in (*(step.text for step in each.steps), *each.notes) if text not in said]
        said |= dict.fromkeys(texts, name)
        if earlier:
            texts.append(f"{'The rest is' if texts else 'It is'} under {listed(earlier)}.")
        how = note(name, " ".join(texts))
        yield Paragraph([*how.spans, Span(f" ({each.flags})", "faint")])
        if pastes and each is advice.best and not advice.best_is_first:
            yield from settings_blocks(each.settings, reminds=not advice.settings)
    if useless := list(_useless(advice)):
        yield note("Would not help alone", "; ".join(useless) + ".")
    if unknown := [each for each in advice.unranked if not each.is_purchase and not each.is_ruled_out]:
        yield note("Not ranked", " ".join(f"{each.label}. {each.reason}" for each in unknown))
    if beyond := dict.fromkeys(text for _, each in named for text in each.extrapolations):
        yield note("* Extrapolates", " ".join(beyond))


def _useless(advice: Advice) -> Iterator[str]:
    combined = advice.best.id.split("+") if advice.best else []
    labels = [each.label for each in advice.ranking if each.gains_nothing and each.id not in combined]
    labels += [each.label for each in advice.unranked if each.is_ruled_out and not each.is_already_so]
    return (label[0].lower() + label[1:] for label in labels)


def _fix_name(advice: Advice, prediction: Prediction) -> str:
    """The table has given its label."""
    return "All together" if prediction is advice.best else f"Action {advice.fixes.index(prediction) + 1}"


def _fixes_table(terms: Terms, advice: Advice) -> Table:
    rows = []
    for number, each in enumerate(fixes(advice), start=1):
        name = ("   " if each is advice.best else f"{number}. ") + action_name(advice, each) + _star(each)
        bottleneck = terms[each.next_bottleneck].label if each.next_bottleneck else ""
        rows.append([name, percent(each.gain_share), seconds(each), _cost(each), takes(each), bottleneck])
    return _table(advice, "action", ["takes", "next bottleneck"], rows)


def _hardware_that_may_help(advice: Advice) -> list[HardwareRow]:
    pairs = zip(advice.purchases, hardware_rows(advice), strict=True)
    return [row for each, row in pairs if isinstance(each, Prediction) or not each.is_ruled_out]


def _hardware_table(advice: Advice, hardware: list[HardwareRow]) -> Table:
    rows = [
        [option, saves, seconds_a_proof, _cost(each), f"{each.label}.{_star(each)}" if each else words]
        for option, saves, seconds_a_proof, words, each in hardware
    ]
    return _table(advice, "hardware", [""], rows)


def _table(advice: Advice, subject: str, last_headings: list[str], rows: list[list[str]]) -> Table:
    """The fourth column, the cost, is left out unless a price was given."""
    headings = [subject, "saves", "seconds a proof", "cost", *last_headings]
    if advice.baseline.cost_per_proof is None:
        headings, *rows = (row[:3] + row[4:] for row in (headings, *rows))
    return Table(headings, "lrr".ljust(len(headings), "l"), rows)


def _star(prediction: Prediction) -> str:
    return " *" if prediction.extrapolates else ""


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
