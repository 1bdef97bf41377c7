"""The reference prover writes cuzk's lines, but can run in ways that no cuzk does. Its log says how."""

import math
from dataclasses import replace
from functools import cached_property

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.adapter import CuzkAdapter
from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.host import read_host
from gapscope.adapters.cuzk.new_phases import with_new_fields
from gapscope.adapters.cuzk.simulator.action import Action, AlreadySoError
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.adapters.cuzk.stitch.setup import DaemonSetup
from gapscope.adapters.cuzk.vocabulary import PHASES, VOCABULARY
from gapscope.adapters.reference.parameters import parameters_for, when_prefetching
from gapscope.adapters.reference.prefetch import read_prefetching
from gapscope.adapters.reference.uploads import early_uploads, unhidden_upload
from gapscope.analysis import Analysis
from gapscope.model.actions import Remedy, remedy
from gapscope.model.change import Change
from gapscope.model.findings import Finding, Findings
from gapscope.model.run import Run
from gapscope.model.vocabulary import Term
from gapscope.util.errors import GapscopeError

_VOCABULARY = replace(
    VOCABULARY, phases={name: each._replace(host_work="launches and syncs") for name, each in PHASES.items()}
)
_CPU_COMPUTE = Term("the CPU's stand-in kernels", "The CPU runs the kernels that a GPU would.")
_CPU_VOCABULARY = replace(_VOCABULARY, causes={**_VOCABULARY.causes, "compute": _CPU_COMPUTE})
_LINK_DOUBT = "With a prefetched SRS, the log shows the link's rate only where the link set the pace."
_NOT_COMPARED = ("version", "srs_bytes", "gpu_workers", "synthesis_workers")  # no settings, or listed already
# It has switches where cuzk has settings and upgrades. The keys are the ids of changes and of findings.
_SWITCHES = {
    **dict.fromkeys(("pinned", "pageable-upload"), "--upload pinned"),
    "resident-srs": "--srs resident",
    **dict.fromkeys(("prefetch-srs", "srs-streaming"), "--srs prefetched"),
    **dict.fromkeys(("narrow-lock", "whole-call-lock"), "--lock narrow"),
    "split-finalize": "--b-g2 split",
    "exposed-upload": "--upload overlapped",
    "unhidden-upload": "more --partitions, so that the start counts for less",
    "barrier-wait": "more --prep-threads or --gpu-workers, or --upload overlapped",
    "b-g2-critical-path": "--lock narrow --b-g2 split",
    "handoff": "more --gpu-workers",
    "starved-synthesis": "more --synthesis-workers",
    "memory-contention": "fewer --synthesis-workers or --contention-threads",
    "last-call-tail": "more --partitions, so that the last b_g2 counts for less",
    "host-work-under-lock": "a larger --log-domain, so that launches and syncs count for less",
}
_RANKED_SWITCHES = {"more --gpu-workers": "gpu-workers", "more --synthesis-workers": "synthesis-workers"}


class ReferenceAdapter(CuzkAdapter):
    rules = (*CuzkAdapter.rules, unhidden_upload)

    @cached_property
    def said(self) -> dict[str, str]:
        text = self.log.last("prover_settings", "settings") or ""
        return dict(word.partition("=")[::2] for word in text.split())

    def number_said(self, key: str) -> float | None:
        try:
            number = float(self.said.get(key, ""))
        except ValueError:
            return None
        return number if 0 <= number < math.inf else None

    def setup(self, by_dialect: DaemonSetup) -> DaemonSetup:
        said = self.said
        return replace(
            by_dialect,
            prover="reference",
            title="reference prover",
            lock_scope=("whole" if said["lock"] == "whole" else "narrow")
            if "lock" in said
            else by_dialect.lock_scope,
            b_g2_joined=said["b_g2"] == "joined" if "b_g2" in said else by_dialect.b_g2_joined,
            pins=said["upload"] != "pageable" if "upload" in said else by_dialect.pins,
            enters_under_lock=False,
            has_pool=False,
            shares_b_g2_threads=False,
            proves_whole=True,
            proves_on_cpu=said.get("device") == "cpu",
            overlaps_upload=said.get("upload") == "overlapped",
        )

    def hardware(self, gpu: int) -> Hardware:
        card, setup, resident_share = (
            super().hardware(gpu),
            self.stitched.setup,
            self.number_said("resident_share"),
        )
        resident_share = (
            float(self.said.get("srs") == "resident") if resident_share is None else resident_share
        )
        sizes_mib = (
            self.number_said("gpu_memory_mib") or card.memory_mib,
            self.number_said("memory_limit_mib"),
        )
        hardware = replace(
            card,
            parameters=parameters_for(card.profile, self.number_said("chunk_bytes")),
            memory_mib=min(filter(None, sizes_mib), default=None),
            cores=self.number_said("cores") or card.cores,
            srs_bytes=self.number_said("srs_bytes"),
            is_cpu=setup.proves_on_cpu,
            streamed_share=0.0 if setup.proves_on_cpu else max(1 - resident_share, 0),
            uploads_under_lock=not setup.proves_on_cpu and not setup.overlaps_upload,
        )
        if self.said.get("srs") != "prefetched" or setup.proves_on_cpu:
            return hardware
        link_gbps, exposed_share = read_prefetching(
            self.stitched,
            (hardware.srs_bytes or 0) * hardware.streamed_share,
            packs=bool(self.number_said("pack_threads")),
            assumed_gbps=card.link_gbps or hardware.parameters.link_gbps,
        )
        return replace(
            hardware,
            parameters=when_prefetching(hardware.parameters, exposed_share, setup.overlaps_upload),
            link_gbps=link_gbps,
            prefetches=True,
            uploads_under_lock=True,  # at most a is uploaded ahead
        )

    @cached_property
    def run(self) -> Run:
        run = super().run
        return replace(
            run,
            vocabulary=with_new_fields(
                _CPU_VOCABULARY if self.stitched.setup.proves_on_cpu else _VOCABULARY, self.stitched
            ),
            settings={
                **run.settings,
                **{name: value for name, value in self.said.items() if name not in _NOT_COMPARED},
            },
            early_uploads=early_uploads(self.stitched, self.phases),
        )

    def findings(self, analysis: Analysis) -> Findings:
        findings = super().findings(analysis)
        return replace(findings, found=[replace(f, remedies=self._remedies(f)) for f in findings.found])

    def _remedies(self, finding: Finding) -> tuple[Remedy, ...]:
        prefetches, switch = self.said.get("srs") == "prefetched", _SWITCHES.get(finding.id)
        if finding.id == "srs-streaming" and remedy("resident-srs") in finding.remedies:
            switch = _SWITCHES["resident-srs"]
        elif finding.id == "unhidden-upload" and self.number_said("vector_buffers") == 2:
            switch = "more of the card's memory, so that c need not wait for b's buffer"
        elif finding.id in ("srs-streaming", "unhidden-upload") and prefetches:
            if self.number_said("pack_threads"):
                return tuple(remedies.link_remedies(read_host(self.stitched, self.phases, self.evidence)))
            switch = "--pack-threads 6, so that fewer points cross the link"
        elif finding.id == "handoff" and self.stitched.setup.overlaps_upload:
            switch = "more --prep-threads: an overlapped call waits for its prep before it asks for the lock"
        return (_switch(switch),) if switch else finding.remedies

    def caveats(self, analysis: Analysis) -> list[str]:
        on_cpu = (
            "No GPU was measured: the CPU did the GPU's work, so nothing here says how a card would fare."
        )
        caveats = super().caveats(analysis)
        return [on_cpu, *caveats] if self.stitched.setup.proves_on_cpu else caveats

    def action(self, replay: Replay, change: Change) -> Action:
        if self.stitched.setup.proves_on_cpu and (
            change.pinned or change.gpus or change.resident_srs or change.prefetch_srs or change.h2d_gbps
        ):
            raise GapscopeError("the CPU stood in for the GPU in this run, so no card or link was timed")
        if change.resident_srs and self.said.get("srs") == "resident":
            raise AlreadySoError("the SRS is already resident")
        action = super().action(replay, change)
        if self.said.get("srs") == "prefetched" and (change.pinned or change.h2d_gbps):
            action = replace(action, extrapolations=(*action.extrapolations, _LINK_DOUBT))
        switch = change.flags if change.gpu_workers or change.synthesis_workers else _SWITCHES.get(change.id)
        return replace(action, remedy=_switch(switch)) if switch else action


def _switch(switch: str) -> Remedy:
    return replace(remedy("prover-switch", switch=switch), action=_RANKED_SWITCHES.get(switch))
