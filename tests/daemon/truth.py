"""What really happened, by the definitions of the causes."""

import itertools
from math import inf


class Truth:
    @property
    def proved(self):
        return sorted((call for call in self.calls if call.end is not None), key=lambda call: call.start)

    def true_causes(self, gpu):
        """By the definitions, instant by instant. `locked` stands for the four estimated causes."""
        own = [call for call in self.proved if call.gpu == gpu]
        first, last = min(call.start for call in own), max(call.end for call in own)
        times = {v for call in self.calls for k, v in vars(call).items() if isinstance(v, float)}
        edges = sorted({first, last} | {time for time in times if first < time < last})
        totals = dict.fromkeys(("locked", "barrier_wait", "cpu_msm", "handoff", "starved", "no_work"), 0.0)
        for start, end in itertools.pairwise(edges):
            totals[self.cause_at((start + end) / 2, own)] += end - start
        return totals

    def cause_at(self, t, own):
        if any(call.barrier_start <= t < call.barrier_end for call in own):
            return "barrier_wait"
        waits = self.level <= 2 and any(call.phases_end <= t < call.b_g2_end for call in own)
        if any(call.lock <= t < call.unlock for call in own):
            return "cpu_msm" if waits and self.level == 0 else "locked"
        on_way = any(call.pickup <= t < call.lock for call in own)
        queued = any(call.queued <= t < (call.pickup or call.lost or inf) for call in self.calls)
        if waits and queued and not on_way:
            return "cpu_msm"
        if on_way or queued:
            return "handoff"
        return "starved" if any(call.accepted <= t < call.queued for call in self.calls) else "no_work"
