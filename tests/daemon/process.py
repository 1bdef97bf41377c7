"""Threads as generators on one clock, and the lines that they print."""

import heapq
import itertools
import random
from datetime import timedelta

from tests.daemon.config import DIALECTS


class Signal:
    def __init__(self):
        self.waiters = []


class Process:
    def __init__(self, config):
        self.c, self.rng = config, random.Random(config.seed)
        self.level = DIALECTS.index(config.dialect)
        self.now, self.agenda, self.tick = 0.0, [], itertools.count()
        self.lines, self.printed_ms, self.changed = [], [], Signal()

    def date_lines(self):
        self.printed_ms += [self.now] * (len(self.lines) - len(self.printed_ms))

    def run(self):
        self.date_lines()
        while self.agenda and self.agenda[0][0] < self.c.killed_at_ms:
            self.now, _, process = heapq.heappop(self.agenda)
            step = next(process, None)
            self.date_lines()
            if isinstance(step, Signal):
                step.waiters.append(process)
            elif step is not None:
                self.spawn(process, step)

    @property
    def text(self):
        return "".join(self.torn_lines() if self.c.torn else (line + "\n" for line in self.lines))

    def torn_lines(self):
        """A TIMELINE line is nine writes, and any other sort of line can land between two of them."""
        rng, rest = random.Random(self.c.seed), ""
        for line, following in itertools.pairwise([*self.lines, "TIMELINE"]):
            if (
                line.startswith("TIMELINE")
                and not following.startswith("TIMELINE")
                and rng.random() < self.c.torn
            ):
                commas = [at for at, char in enumerate(line) if char == ","][:4]
                seam = rng.choice([*(at + 1 for at in commas), *commas[1:], len(line)])
                rest = line[seam:] + "\n"
                yield line[:seam]
            else:
                yield f"{line}\n{rest}"
                rest = ""

    def spawn(self, process, delay=0.0):
        heapq.heappush(self.agenda, (self.now + delay, next(self.tick), process))

    def notify(self):
        waiters, self.changed.waiters = self.changed.waiters, []
        self.rng.shuffle(waiters)  # the mutex is unfair
        for process in waiters:
            self.spawn(process, 0.02)

    def until(self, condition):
        while not condition():
            yield self.changed

    def draw(self, name, call):
        value = getattr(self.c, name)
        if callable(value):
            return call.job.scale * value(self.rng, call)
        return call.job.scale * value * (1 + self.c.jitter * self.rng.uniform(-1, 1))

    def trace(self, text, level="INFO", span="", crate="cuzk_core::"):
        stamp = (self.c.epoch + timedelta(milliseconds=self.now)).isoformat(timespec="microseconds")
        self.lines.append(f"{stamp}Z {level:>5} {span}{crate}{text}")

    def timeline(self, event, call, *details):
        part = [] if call.partition is None else [f"partition={call.partition}"]
        worker = [f"worker={call.worker}"] if event in ("GPU_PICKUP", "GPU_START", "GPU_END") else []
        if call.partition is None and event in ("SYNTH_START", "GPU_QUEUE"):
            part = [f"kind={call.job.kind}" if event == "SYNTH_START" else "monolithic"]
        self.lines.append(
            f"TIMELINE,{int(self.now)},{event},{call.job.id},{','.join([*worker, *part, *details])}"
        )

    def timing(self, call=None, prefix="", **fields):
        if call:
            call.logged |= {name: int(value) for name, value in fields.items()}
        self.lines.append(f"CUZK_TIMING: {prefix}" + " ".join(f"{k}={int(v)}" for k, v in fields.items()))
