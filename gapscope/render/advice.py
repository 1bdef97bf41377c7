"""The ranked actions in the words that the terminal, the HTML report and Markdown share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gapscope.model.actions import RESTART_REMINDER, Setting, toml_block
from gapscope.model.advice import Advice, Prediction
from gapscope.render.document import Block, Code, Heading, Table, paragraph
from gapscope.util.text import percent

HARDWARE_QUESTION = "RAM, cores or another GPU?"
_OPTIONS = {
    "ram": "More RAM",
    "cores": "More cores",
    "gpus": "Another GPU",
    "gpus+cores+ram": "A GPU, and what feeds it",
    "h2d-gbps": "A faster PCIe link",
}


class HardwareRow(NamedTuple):
    option: str
    saves: str
    seconds: str  # a proof, with the range
    words: str  # what to do, or why it would not help
    prediction: Prediction | None  # None unless it gains


def fixes(advice: Advice) -> list[Prediction]:
    """The single actions, and then all of them together."""
    return [*advice.fixes, *filter(None, [advice.best])]


def hardware_rows(advice: Advice) -> list[HardwareRow]:
    rows = []
    for each in advice.purchases:
        option = _OPTIONS.get(each.id, each.label)
        if not isinstance(each, Prediction):
            rows.append(
                HardwareRow(option, "nothing" if each.is_ruled_out else "unknown", "", each.reason, None)
            )
        else:
            rows.append(
                HardwareRow(option, percent(each.further_gain_share or 0), seconds(each), each.how, each)
            )
    return rows


def hardware_basis(advice: Advice) -> str:
    """What the table's savings are measured from."""
    gaining = [each for each in advice.purchases if isinstance(each, Prediction)]
    if not gaining:
        return "The replay shows no sure gain from hardware."
    if any(each.builds_on_fixes for each in gaining):
        return "Each saving comes on top of the fixes above."
    return "Each saving is against the host as it ran."


def seconds(prediction: Prediction, word: str = "") -> str:
    places = decimal_places(prediction.seconds_per_proof)
    low, high = prediction.low_seconds_per_proof, prediction.high_seconds_per_proof
    return f"{prediction.seconds_per_proof:.{places}f}{word} ({low:.{places}f} to {high:.{places}f})"


def decimal_places(value: float) -> int:
    """Enough for three figures."""
    return max(2 - int(f"{value:.2e}".partition("e")[2]), 0)


def action_name(advice: Advice, prediction: Prediction) -> str:
    return "All together" if prediction is advice.best else prediction.label


def takes(prediction: Prediction) -> str:
    return f"{prediction.takes} (a trial)" if prediction.is_trial else prediction.takes


def settings_blocks(settings: Sequence[Setting], reminds: bool = True) -> Iterator[Block]:
    """To paste into the configuration file. Nothing where there are no settings."""
    if settings:
        yield Code(toml_block(settings).splitlines(), "toml")
        if reminds:
            yield paragraph(RESTART_REMINDER, "faint")


def advice_blocks(advice: Advice) -> Iterator[Block]:
    if ranked := fixes(advice):
        rows = [
            [action_name(advice, each), percent(each.gain_share), seconds(each), each.how] for each in ranked
        ]
        yield Heading("What a change would gain")
        yield Table(["Action", "Saves", "Seconds a proof", "How"], "lrrl", rows)
        if advice.tuning and advice.tuning.settings != advice.settings:
            yield paragraph(f"{action_name(advice, advice.tuning)}, in cuzk.toml:")
            yield from settings_blocks(advice.tuning.settings, reminds=not advice.settings)
    if hardware := hardware_rows(advice):
        yield Heading(HARDWARE_QUESTION)
        yield paragraph(hardware_basis(advice))
        yield Table(["Hardware", "Saves", "Seconds a proof", "Detail"], "lrrl", [row[:4] for row in hardware])
