"""What tells one card from another, spelt the same whichever tool reported it."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

# Each pattern spans a product line and its model, as whole words. A number alone tells nothing: the Quadro
# RTX 5000, the RTX 5000 Ada and the RTX 5090 are three generations.
_PCIE_GENERATIONS = {
    3: r"QUADRO (RTX \d000|G?[MPTV]\d+)|TITAN|GTX (9|1[06])\d0|RTX 20[5-8]0|T4|T\d+00|V100S?|P(4|40|100)",
    4: r"ADA|RTX [34]0[5-9]0|RTX A\d+|A(2|10|16|30|40|100|800)[GMX]?|L(2|4|20|40)[GS]?",
    5: r"BLACKWELL|RTX PRO|RTX 50[5-9]0|G?H[12]00|H(20|800)|G?B[123]00",
}


@dataclass(frozen=True)
class Card:
    """Unknown values are None."""

    name: str | None = None
    uuid: str | None = None  # GPU-f37c2656-b6ba-0851-a4ac-e237ac71130c
    bus: str | None = None  # 0000:4a:00.0

    @classmethod
    def spelt(cls, name: object, uuid: object, bus: object) -> "Card":
        return cls(str(name or "").strip() or None, plain_uuid(str(uuid)), plain_bus(str(bus)))


def pcie_generation(name: str) -> int | None:
    """The newest PCIe that a card of this name speaks. None for a name that is unknown or fits several."""
    words = re.sub(r"(?<=RTX|GTX)(?=A?\d)|(?<=\d)(?=TI|SUPER|D\b)|[\W_]+", " ", name.upper())
    fitting = [number for number, models in _PCIE_GENERATIONS.items() if re.search(rf"\b({models})\b", words)]
    return fitting[0] if len(fitting) == 1 else None


def plain_uuid(text: str) -> str | None:
    try:
        value = uuid.UUID(text.strip().upper().removeprefix("GPU-"))
    except ValueError:
        return None
    return f"GPU-{value}" if value.int else None


def plain_bus(text: str) -> str | None:
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.strip().lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else None


def number_cards(used: Mapping[tuple[int, int], Card]) -> tuple[dict[tuple[int, int], int], dict[int, Card]]:
    """One number for each card, from the card behind each (process, CUDA device number).

    Processes that agree keep their numbers. Where CUDA_VISIBLE_DEVICES made them differ, the cards are
    numbered in the order of their buses.
    """
    known = {(device, card) for (_, device), card in used.items() if card != Card()}
    cards = dict(known)
    if len(known) == len(cards) == len(set(cards.values())):
        return {key: key[1] for key in used}, {device: cards.get(device, Card()) for _, device in used}
    ordered = sorted({card for _, card in known}, key=lambda card: (card.bus or "", card.uuid or ""))
    unknown = sorted(key for key, card in used.items() if card == Card())
    numbers = {key: ordered.index(card) for key, card in used.items() if card != Card()}
    numbers |= {key: len(ordered) + at for at, key in enumerate(unknown)}
    return numbers, {number: used[key] for key, number in numbers.items()}
