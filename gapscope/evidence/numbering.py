"""Which of a host's cards a prover means by a GPU number. CUDA and nvidia-smi may number them differently."""

from typing import NamedTuple

from gapscope.evidence.hostfacts import GpuFacts, HostFacts


class Numbered(NamedTuple):
    card: GpuFacts | None
    is_sure: bool


def card_of(facts: HostFacts | None, gpu: int) -> Numbered:
    cards = sorted(facts.gpus, key=lambda card: card.index) if facts else []
    if facts is None or not cards:
        return Numbered(None, False)
    entry = str(gpu)
    if facts.cuda_visible_devices is not None:
        entries = [each.strip() for each in facts.cuda_visible_devices.split(",")]
        entry = entries[gpu] if gpu < len(entries) else ""
    if not (entry.isascii() and entry.isdigit()):  # a UUID, of which CUDA takes any unique start
        named = [card for card in cards if entry and (card.uuid or "").lower().startswith(entry.lower())]
        return Numbered(named[0], True) if len(named) == 1 else Numbered(None, False)
    # CUDA puts the fastest card first unless told otherwise, and nvidia-smi goes by bus.
    in_bus_order = facts.cuda_device_order == "PCI_BUS_ID" or len({card.name for card in cards}) == 1
    card = next((card for card in cards if card.index == int(entry)), None)
    is_sure = len(cards) == 1 or (facts.has_daemon_environment and in_bus_order)
    return Numbered(card, is_sure and card is not None)
