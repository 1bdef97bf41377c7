"""What a host leaves room for: its RAM, its cores, its other cards and their links."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from gapscope.adapters.cuzk.estimate.hardware import line_rate_gbps, pinned_rate_gbps
from gapscope.adapters.cuzk.estimate.phases import Group, Phases
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.evidence.cards import pcie_generation
from gapscope.evidence.hostfacts import GpuFacts, HostFacts
from gapscope.evidence.numbering import card_of
from gapscope.evidence.sources import Evidence

PARTITION_GIB = 14  # PoRep's. The daemon runs at most one synthesis worker for each in its budget
KEPT_GIB = 70  # PoRep's SRS and its precompiled circuit, which come out of the budget first
SAFETY_MARGIN_GIB = 5  # the default, which an automatic budget leaves to the rest of the host
_DEFAULT_SYNTHESIS_WORKERS = 18
NEWEST_GENERATION = 5
_UNIT_GIB = {"GiB": 1.0, "MiB": 2**-10, "GB": 1e9 / 2**30, "MB": 1e6 / 2**30, "": 2**-30}


class Link(NamedTuple):
    generation: int
    width: int

    @property
    def gbps(self) -> float:
        """What pinned copies reach, to two digits."""
        return float(f"{pinned_rate_gbps(self.generation, self.width) or 0:.2g}")

    def __str__(self) -> str:
        return f"PCIe {self.generation} x{self.width}"


@dataclass(frozen=True)
class Host:
    """None means unknown."""

    budget_gib: float | None
    pacer_target: int
    cores: int | None  # that synthesis may use
    installed_cores: int | None
    ram_gib: float | None  # a container's limit, where that is lower
    link: Link | None  # the slowest that a card in use runs at
    full_link: Link | None  # what that card and its slot allow, if that is more
    card_generation: int | None  # the newest PCIe that the cards themselves speak
    other_cards: tuple[int, ...]  # in the host, but not given to the daemon
    margin_gib: float = SAFETY_MARGIN_GIB  # of the RAM, what the budget leaves to the rest of the host
    says_automatic: bool | None = None  # of the budget, in the configuration file

    @property
    def has_automatic_budget(self) -> bool:
        """Whether it follows the RAM. Under a container's limit "auto" does not: it follows the machine's."""
        if not self.says_automatic or not self.budget_gib or not self.ram_gib:
            return False
        return -1 <= self.ram_gib - self.budget_gib <= max(self.margin_gib + 2, 0.02 * self.ram_gib)

    @property
    def most_budget_gib(self) -> int | None:
        """The largest budget that the host's RAM holds."""
        return max(math.floor(self.ram_gib - self.margin_gib), 1) if self.ram_gib else None

    @property
    def is_overcommitted(self) -> bool:
        """The budget would let the daemon outgrow its RAM."""
        return bool(self.budget_gib and self.ram_gib and self.budget_gib > self.ram_gib)

    @property
    def usable_budget_gib(self) -> float | None:
        """As much of the budget as advice may count on."""
        return self.most_budget_gib if self.is_overcommitted else self.budget_gib

    def ram_for_gib(self, budget_gib: float) -> int:
        return math.ceil(budget_gib + self.margin_gib)

    def synthesis_workers(self, asked: int | None, budget_gib: float | None, running: int) -> int:
        """How many the daemon would run, of those asked for or else of those that it is set to."""
        if not self.budget_gib:
            return asked or running
        if asked is None:
            is_clamped = running >= most_synthesis_workers(self.budget_gib)
            asked = max(running, _DEFAULT_SYNTHESIS_WORKERS) if is_clamped and budget_gib else running
        return max(min(asked, most_synthesis_workers(budget_gib or self.budget_gib)), min(2, running))


def most_synthesis_workers(budget_gib: float) -> int:
    return max(int(budget_gib // PARTITION_GIB), 2)


def size_gib(text: str) -> float | None:
    """As the daemon reads a size in its configuration. None where it falls back on a size of its own."""
    match = re.fullmatch(r"\+?([0-9]{1,18})\s*(GiB|MiB|GB|MB|)", text.strip())
    return int(match[1]) * _UNIT_GIB[match[2]] if match else None


def synthesis_cores(stitched: StitchedRun, facts: HostFacts | None) -> int | None:
    """Those that synthesis may use, as the daemon's log and the host's facts give them."""
    cores = (stitched.log.last("synthesis_threads", "rayon_threads"), facts.cpu_count if facts else None)
    return min(filter(None, cores), default=None)


def read_host(stitched: StitchedRun, phases: Phases, evidence: Evidence) -> Host:
    setup, log, facts = stitched.setup, stitched.log, evidence.facts
    budget_gib = log.last("memory_budget", "total_budget_gib") or log.last("budget_wait", "total_gib")
    if not budget_gib and setup.partitions_in_budget and setup.prover == "cuzk":
        budget_gib = setup.partitions_in_budget * PARTITION_GIB
    groups = {group.gpu or 0: group for group in sorted(phases.groups, key=lambda each: len(each.rows))}
    links = [pair for gpu, group in groups.items() if (pair := _links(gpu, group, evidence))]
    link, full_link = min(links, key=lambda pair: pair[0].gbps, default=(None, None))
    # The host's facts give only the lower of card and slot, so the card's own comes from its name.
    generations = [pcie_generation(group.hardware.card or "") or 0 for group in groups.values()]
    said_cores = next((int(each.hardware.cores) for each in groups.values() if each.hardware.cores), None)
    visible = [gpu for gpu in range(len(facts.gpus) if facts else 0) if card_of(facts, gpu).card]
    values = evidence.config.values if evidence.config else {}
    is_automatic = values.get("memory.total_budget", "auto") == "auto"
    margin_gib = size_gib(str(values.get("memory.safety_margin"))) if is_automatic else None
    return Host(
        budget_gib=budget_gib,
        pacer_target=log.last("pacer_enabled", "gpu_queue_target") or 0,
        cores=synthesis_cores(stitched, facts) or said_cores,
        installed_cores=facts.cpu_count if facts else None,
        ram_gib=facts.ram_gib if facts else None,
        link=link,
        full_link=full_link if link and full_link and full_link.gbps > link.gbps else None,
        card_generation=min(generations, default=0) or None,
        other_cards=tuple(gpu for gpu in visible if setup.gpus and gpu not in setup.gpus),
        margin_gib=max(margin_gib or 0, SAFETY_MARGIN_GIB),
        says_automatic=is_automatic if evidence.config else None,
    )


def _links(gpu: int, group: Group, evidence: Evidence) -> tuple[Link, Link] | None:
    """What a card's link runs at under load, and the most that it could."""
    card, samples = card_of(evidence.facts, gpu).card or GpuFacts(gpu), evidence.samples.sure
    most_generation = samples.median(gpu, "link_generation_max") or card.pcie_generation
    most_width = samples.median(gpu, "link_width_max") or card.pcie_width
    generation = samples.median(gpu, "link_generation", under_load=True) or most_generation
    width = samples.median(gpu, "link_width", under_load=True)
    if not width:  # an idle card may have been narrowed when the facts were taken
        is_outrun = group.floors.link_gbps > (line_rate_gbps(generation, card.pcie_width_now) or 0)
        width = most_width if is_outrun and most_width else card.pcie_width_now
    if not generation or not width:
        return None
    return Link(int(generation), int(width)), Link(
        int(most_generation or generation), int(most_width or width)
    )
