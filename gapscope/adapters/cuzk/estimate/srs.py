"""Whether the SRS could stay on the card."""

from collections.abc import Sequence

from gapscope.adapters.cuzk.estimate.phases import Group
from gapscope.adapters.cuzk.stitch.circuits import SCALAR_BYTES

_WORKING_VECTORS = 3  # a, b and c stay on the card beside a resident SRS


def resident_bytes(groups: Sequence[Group]) -> tuple[float, float]:
    """What the SRS of every circuit would take, and what a call needs beside it."""
    floors = {group.proof_kind: group.floors for group in groups}.values()
    srs_bytes = groups[0].hardware.srs_bytes or sum(each.srs_bytes for each in floors)
    return srs_bytes, max(each.domain for each in floors) * SCALAR_BYTES * _WORKING_VECTORS


def is_known_to_fit(groups: Sequence[Group]) -> bool:
    card_mib = min(group.hardware.memory_mib or 0 for group in groups)
    return sum(resident_bytes(groups)) <= card_mib * 2**20
