"""A simulated host that proves with bellperson, writes its log in any form, and knows the truth.

Each proof is a generator that yields seconds to sleep, or a condition to wait for.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

START = datetime(2026, 3, 13, 10)
FUNCTIONS = {
    "porep-c2": ("seal_commit_phase2", "seal", "STACKED"),
    "window-post": ("generate_window_post", "window_post", "Window_POST"),
    "winning-post": ("generate_winning_post", "winning_post", "WINNING_POST"),
    "snap-update": ("generate_empty_sector_update_proof", "update", "SECTOR-UPDATE"),
}
LOCKS = "bellperson::gpu::locks"
HANGS = (
    "parameters",
    "sector_open",
    "vanilla",
    "synthesis",
    "cpu_steps",
    "setup",
    "fft",
    "multiexp",
    "closing",
)
NEVER = 1e18
STEPS = 5  # operations in a stage; a proof can be pre-empted between two


@dataclass(eq=False)
class Proof:
    """Times are seconds."""

    at: float = 0
    kind: str = "porep-c2"
    vanilla: float = 0
    synthesis: float = 100
    setup: float = 0.2
    fft: float = 60
    multiexp: float = 150
    batches: int = 1
    # fallback, no-card, switched-off, error, faulty-sector, self-check, panic or killed
    fault: str | None = None
    error: str = "Cuda Error: OutOfMemory"  # of a fallback or a card that fails
    hangs_in: str | None = None  # one of HANGS
    sector_open: float = 0
    sector: int | None = None
    truth: Counter = field(default_factory=Counter)  # seconds by column of `jobs`


def winning(at, **changes):
    return Proof(
        at, "winning-post", **{"vanilla": 0.1, "synthesis": 0.4, "fft": 0.3, "multiexp": 1.2} | changes
    )


def window(at, **changes):
    return Proof(at, "window-post", **{"vanilla": 20, "synthesis": 40, "fft": 30, "multiexp": 70} | changes)


def hang(proof, *stages):
    if proof.hangs_in in stages:
        yield NEVER


@dataclass
class Host:
    proofs: list
    version: str = "0.26.0"
    supraseal: bool = False
    children: bool = False  # a process for each proof, as under Curio
    per_card: bool = False
    cards: int = 1
    cpu_share: float = 0
    load: float = 3
    kills: tuple = ()  # when the process is killed; systemd starts it again at once

    def __post_init__(self):
        self.minor = int(self.version.split(".")[1])
        self.now, self.records, self.held = 0.0, [], []
        self.holder = self.priority = None
        self.loaded = set()
        self.module = "bellperson::groth16::prover"
        if self.supraseal:
            self.module += "::supraseal"
        elif self.minor >= 26:
            self.module += "::native"
        waiting = [(proof.at, self._prove(number, proof)) for number, proof in enumerate(self.proofs)]
        unbegun, kills = {steps for _, steps in waiting}, sorted(self.kills)
        while waiting:
            due = [(self.now if until() else NEVER) if callable(until) else until for until, _ in waiting]
            if kills and kills[0] < min(due):
                self.now, self.holder, self.priority, self.loaded = kills.pop(0), None, None, set()
                waiting = [each for each in waiting if each[1] in unbegun]
                continue
            if min(due) >= NEVER:
                break
            self.now = min(due)
            _, steps = waiting.pop(due.index(self.now))
            unbegun.discard(steps)
            if (until := next(steps, None)) is not None:
                waiting.append((until if callable(until) else self.now + until, steps))

    @property
    def held_s(self):
        """While any proof had the lock."""
        total = until = 0
        for start, end in sorted(self.held):
            total, until = total + max(end - max(start, until), 0), max(until, end)
        return total

    def _prove(self, number, proof):
        def say(module, message, level="INFO"):
            self.records.append((self.now, level, module, message, number))

        function, module, circuit = FUNCTIONS[proof.kind]
        api, began = f"filecoin_proofs::api::{module}", self.now
        sector = f": SectorId({proof.sector or 500 + number})" if proof.kind == "porep-c2" else ""
        say("filcrypto::util::types", f"{function}: start", "DEBUG")
        say(api, f"{function}:start{sector}")
        if circuit in self.loaded and not self.children:
            say("filecoin_proofs::caches", f"found params in memory cache for {circuit}[68719476736]")
        else:
            say("filecoin_proofs::caches", f"no params in memory cache for {circuit}[68719476736]")
            yield from hang(proof, "parameters")
            yield self.load
            say("storage_proofs_core::parameter_cache", 'read parameters from cache "/p/v28.params" ')
            proof.truth["parameters"] = self.load
            self.loaded.add(circuit)
        if proof.vanilla:
            yield from hang(proof, "sector_open")
            yield proof.sector_open
            say("storage_proofs_core::compound_proof", "vanilla_proofs:start")
            yield from hang(proof, "vanilla")
            yield proof.vanilla
            if proof.fault == "faulty-sector":
                say("storage_proofs_post::fallback::vanilla", "faulty sector: SectorId(9)", "ERROR")
                say("filcrypto::util::types", f"{function}: end", "DEBUG")
                return
            say("storage_proofs_core::compound_proof", "vanilla_proofs:finish")
            proof.truth["vanilla"] = proof.vanilla
        if proof.fault != "error":
            for _ in range(proof.batches):
                yield 0.02
                yield from self._batch(proof, say)
            if proof.fault == "killed":
                self.loaded.clear()
            if proof.fault in ("killed", "panic"):
                return
            yield from hang(proof, "closing")
            yield 0.05
            if sector:
                say(api, f"verify_seal:start{sector}")
                say(api, f"verify_seal:finish{sector}")
            if proof.fault != "self-check":
                say(api, f"{function}:finish{sector}")
        say("filcrypto::util::types", f"{function}: end", "DEBUG")
        proof.truth["total"] = self.now - began

    def _batch(self, proof, say):
        say(
            self.module,
            f"Bellperson {self.version} {'with SupraSeal ' if self.supraseal else ''}is being used!",
        )
        yield from hang(proof, "synthesis")
        yield proof.synthesis
        proof.truth["synthesis"] += proof.synthesis
        if self.minor >= 17:
            say(self.module, f"synthesis time: {self._duration(proof.synthesis)}")
        say(self.module, "starting proof timer")
        began = self.now
        if proof.fault == "panic":
            yield 1
            say(None, "thread '<unnamed>' panicked at /build/supraseal-c2/src/lib.rs:88:9:")
            say(None, 'cudaMalloc(&d_ptr, size)@sppark/util/gpu_t.cuh:73 failed: "out of memory"')
            return
        yield from hang(proof, "cpu_steps")
        if self.supraseal:
            yield from self._take(proof, "holder")
            yield from hang(proof, "setup", "fft", "multiexp")
            yield from self._hold(proof, proof.fft + proof.multiexp)
            self.holder = None
        elif proof.fault == "switched-off":
            yield 4000
        else:
            yield from self._native(proof, say)
        if proof.fault != "killed":
            say(self.module, f"prover time: {self._duration(self.now - began)}")
            proof.truth["prover"] += self.now - began

    def _duration(self, seconds):
        """No two are equal to the nanosecond."""
        seconds += (len(self.records) % 997 + 1) * 1e-9
        return f"{seconds:.9f}s" if seconds >= 1 else f"{seconds * 1000:.6f}ms"

    def _take(self, proof, lock):
        asked = self.now
        if not (self.children or self.per_card):
            if getattr(self, lock):
                yield lambda: getattr(self, lock) is None
            setattr(self, lock, proof)
        proof.truth["lock_wait"] += self.now - asked

    def _hold(self, proof, seconds, stage=None):
        self.held.append((self.now, self.now + seconds))
        proof.truth.update({"lock_held": seconds, stage: seconds})
        yield seconds

    def _native(self, proof, say):
        is_post = proof.kind.endswith("post")
        yield proof.synthesis / 50
        if is_post:
            say(LOCKS, 'Acquiring priority lock at "/t/bellman.priority.lock" ...', "DEBUG")
            yield from self._take(proof, "priority")
            say(LOCKS, "Priority lock acquired!", "DEBUG")
        halves = 2 if self.minor >= 23 else 1
        for stage, seconds in [("FFT", proof.fft)] + [("Multiexp", proof.multiexp / halves)] * halves:
            left = STEPS
            while left:
                asked = self.now
                yield lambda: is_post or self.priority is None
                proof.truth["lock_wait"] += self.now - asked
                left = yield from self._stage(proof, say, stage, seconds / STEPS, left)
            if proof.fault == "killed":
                return
            yield 0.03
        if is_post:
            self.priority = None
            say(LOCKS, "Priority lock released!", "DEBUG")

    def _stage(self, proof, say, stage, seconds, left):
        """Returns the operations that are left."""
        is_late, name = self.minor in (20, 22, 23, 24), stage.lower()
        path = "/t/bellman.gpu.lock" + (f".card{self.proofs.index(proof) % 2}" if self.per_card else "")
        at = f' at "{path}"' if self.minor >= 25 else "!"
        say(LOCKS, f"GPU is available for {stage}!")
        if self.minor >= 25:
            mode = "== 1, try lock 1/2 gpus" if self.per_card else "fallback to single lock mode"
            say(LOCKS, f"BELLPERSON_GPUS_PER_LOCK {mode}")
        if is_late:
            yield from self._set_up(proof, say, stage, is_locked=False)
        say(LOCKS, f'Acquiring GPU lock at "{path}" ...', "DEBUG")
        yield from self._take(proof, "holder")
        say(LOCKS, f"GPU lock acquired{at}", "DEBUG")
        if not is_late and proof.fault != "no-card":
            yield from self._set_up(proof, say, stage, is_locked=True)
        while left and proof.fault != "no-card":
            if self.priority not in (None, proof) and self.minor not in (19, 20, 22, 23, 24):
                say(LOCKS, f"GPU acquired by a high priority process! Freeing up {stage} kernels...", "WARN")
                break
            if proof.fault == "fallback" and stage == "FFT":
                say(LOCKS, f"GPU FFT failed! Falling back to CPU... Error: {proof.error}", "WARN")
            yield from hang(proof, name)
            yield from self._hold(proof, seconds, name)
            left -= 1
        self.holder = None
        if proof.fault != "killed":
            say(LOCKS, f"GPU lock released{at}", "DEBUG")
        if proof.fault == "no-card":
            say(LOCKS, f"Cannot instantiate GPU {stage} kernel! Error: {proof.error}", "WARN")
            yield 10 * seconds
            left -= 1
        return left

    def _set_up(self, proof, say, stage, is_locked):
        module = f"{'ec_gpu_gen' if self.minor >= 20 else 'bellperson::gpu'}::{stage.lower()}"
        if 17 <= self.minor <= 22:
            say("bellperson::gpu::program", "Using kernel on CUDA.")
        yield from hang(proof, "setup")
        yield from self._hold(proof, proof.setup) if is_locked else [proof.setup]
        proof.truth["kernel_setup"] += proof.setup
        cards = 1 if stage == "FFT" and self.minor < 17 else self.cards
        share = f"(CPU utilization: {self.cpu_share:g})" if stage != "FFT" and self.minor < 20 else ""
        say(module, f"{stage}: {cards} working device(s) selected. {share}")
        if stage != "FFT" and self.minor >= 20:
            say(module, f"Multiexp: CPU utilization: {self.cpu_share:g}.")
        for card in range(cards):
            say(
                module,
                f"{stage}: Device {card}: Example A1" + ("" if stage == "FFT" else " (Chunk-size: 1000)"),
            )
        say(LOCKS, f"GPU {stage} kernel instantiated!")

    def log(self, form="text", *, debug=True, unit=None, lotus_until=None, zone=0):
        """With a `unit`, as its journal. Lotus prints a line of its own every 5 minutes until `lotus_until`.

        `zone` is the hours by which the host's local time is ahead of UTC.
        """

        def local(at):
            return START + timedelta(hours=zone, seconds=round(at, 3))

        lines = [
            (at, FORMS[form](local(at), level, module, message, number) if module else message)
            for at, level, module, message, number in self.records
            if debug or level != "DEBUG"
        ]
        if lotus_until is not None:
            lines += [
                (at, f"{_ms(local(at))}{zone:+03}00\tINFO\tadvmgr\tsealer/worker.go:9\tacquired a sector")
                for at in [*range(7, int(lotus_until), 300), lotus_until]
            ]
        if unit:
            lines = [
                (at, f"{unit}[{700 + sum(kill < at for kill in self.kills)}]: {text}") for at, text in lines
            ]
            died = f"systemd[1]: {unit}.service: Main process exited, code=killed, status=9/KILL"
            lines += [(at, died) for at in self.kills]
            lines = [(at, f"{local(at):%b %d %T} rig {text}") for at, text in lines]
        return "".join(text + "\n" for _, text in sorted(lines, key=lambda line: line[0]))


def _ms(time):
    return time.isoformat(timespec="milliseconds")


def _json(time, level, module, message, _, zone="+0000", **more):
    record = {"level": level.lower(), "ts": _ms(time) + zone, "logger": module, "caller": "/src/x.rs:7"}
    return json.dumps(record | {"msg": message} | more, separators=(",", ":"))


def _keys(time, number):
    return {"timestamp": _ms(time) + "Z", "sector": {"Miner": 1234, "Number": number}}


FORMS = {
    "text": lambda time, level, module, message, _: f"{_ms(time)} {level} {module} > {message}",
    "coloured": lambda time, level, module, message, _: (
        f"{_ms(time)} \x1b[38;5;7m{level}\x1b[0m {module} > {message}"
    ),
    "json": _json,
    "broken-json": lambda time, *rest: _json(time + timedelta(hours=8), *rest, "+08:00").replace('\\"', '"'),
    "env-logger": lambda time, level, module, message, _: f"[{time:%FT%T}Z {level:5} {module}] {message}",
    "curio": lambda time, level, module, message, number: (
        f"{_ms(time)}Z\t{level}\tffiselect\tffiselect/logparse.go:60\t{module} > {message}\t"
        + json.dumps(_keys(time, number))
    ),
    "curio-json": lambda time, level, module, message, number: _json(
        time, level, "ffiselect", f"{module} > {message}", number, **_keys(time, number)
    ),
    "damocles": lambda time, level, module, message, number: (
        f"{time:%FT%T.%f}123+00:00 {level:>5} ThreadId({number + 2:02}) request{{id=4}}: {module}: {message}"
    ),
}
