"""The ranked actions in the words that the terminal, the HTML report and Markdown share."""

from typing import NamedTuple

from gapscope.model.advice import Advice, Prediction
from gapscope.render.markdown_blocks import as_text, table, titled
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
    if any(isinstance(each, Prediction) and each.builds_on_fixes for each in advice.purchases):
        return "Each saving comes on top of the fixes above."
    return "Each saving is against the host as it ran."


def seconds(prediction: Prediction, word: str = "") -> str:
    places = decimal_places(prediction.seconds_per_proof)
    low, high = prediction.low_seconds_per_proof, prediction.high_seconds_per_proof
    return f"{prediction.seconds_per_proof:.{places}f}{word} ({low:.{places}f} to {high:.{places}f})"


def decimal_places(value: float) -> int:
    """Enough for three figures."""
    return max(2 - int(f"{value:.2e}".partition("e")[2]), 0)


def advice_blocks(advice: Advice | None) -> list[str]:
    """In Markdown."""
    if advice is None:
        return []
    ranked = [
        [
            "All together" if each is advice.best else each.label,
            percent(each.gain_share),
            seconds(each),
            each.how,
        ]
        for each in fixes(advice)
    ]
    hardware = table(
        ["Hardware", "Saves", "Seconds a proof", "Detail"],
        "lrrl",
        [list(row[:4]) for row in hardware_rows(advice)],
    )
    return [
        titled(
            "What a change would gain", table(["Action", "Saves", "Seconds a proof", "How"], "lrrl", ranked)
        ),
        titled(HARDWARE_QUESTION, hardware and f"{as_text(hardware_basis(advice))}\n\n{hardware}"),
    ]
