"""Fields that gapscope does not know, added to the make-believe daemon, against its record of each."""

import random
from collections import defaultdict

import pytest

from tests.daemon import Config, Daemon, Job, porep_jobs
from tests.helpers import examined, grep

# Where the daemon can print a timer: in or beside a known line, or on its own in the middle of a phase.
KNOWN_LINES = ("prep_msm_ms", "mutex_wait_ms", "ntt_msm_h_ms", "batch_add_ms", "tail_msm_ms", "b_g2_msm_ms")
EVENTS = ("SYNTH_START", "SYNTH_END", "GPU_PICKUP", "GPU_START", "GPU_END")
PLACES = [
    *((how, line) for how in ("inside", "before", "after") for line in KNOWN_LINES),
    *((how, event) for how in ("detail", "event", "rust") for event in EVENTS),
    ("during", "batch"),
    ("during", "prep"),
]
SPELLINGS = [  # the name's ending, the value as printed, the column's ending, and its value
    lambda n: ("_ms", str(n), "_ms", n),
    lambda n: ("_us", f"{n}.25", "_us", n + 0.25),
    lambda n: ("", f"{n}ms", "_ms", n),
    lambda n: ("", f"{n}us", "_ms", n / 1000),
    lambda n: ("_Bytes", str(n << 22), "_bytes", n << 22),
    lambda n: ("", f"{n}KiB", "_bytes", n * 1024),
    lambda n: ("", str(-n), "", -n),
]


class TimedDaemon(Daemon):
    def __init__(self, places, seed=0, **settings):
        self.dice = rng = random.Random(seed)
        self.timers = {
            place: (
                f"timer{number}x",
                rng.choice(SPELLINGS),
                rng.choice(["CUZK_TIMING", "CUZK_IO", "IO_TIMING"]),
            )
            for number, place in enumerate(places)
        }
        self.truth = defaultdict(dict)
        super().__init__(Config(seed=seed, **settings))

    def field(self, place, call):
        name, spelling, _ = self.timers[place]
        ending, printed, column_ending, value = spelling(self.dice.randrange(1000, 9000))
        self.truth[name + column_ending][id(call)] = value
        return f"{name}{ending}={printed}"

    def print_line(self, place, call, prefix=""):
        if place in self.timers:
            self.lines.append(f"{self.timers[place][2]}: {prefix}{self.field(place, call)}")

    def timing(self, call=None, prefix="", **fields):
        line = next((name for name in fields if name in KNOWN_LINES), None)
        self.print_line(("before", line), call, prefix)
        super().timing(call, prefix, **fields)
        if ("inside", line) in self.timers:
            marker, *words = self.lines.pop().split()
            words.insert(self.dice.randrange(len(words) + 1), self.field(("inside", line), call))
            self.lines.append(" ".join([marker, *words]))
        self.print_line(("after", line), call, prefix)

    def timeline(self, event, call, *details):
        more = [self.field(("detail", event), call)] if ("detail", event) in self.timers else []
        super().timeline(event, call, *details, *more)
        if ("event", event) in self.timers:
            super().timeline(f"AT_{event}", call, self.field(("event", event), call))
            self.truth[f"at_{event.lower()}_at_ms"][id(call)] = int(self.now)
        if ("rust", event) in self.timers:
            who = f"worker_id={call.worker}" if event.startswith("GPU") else f"job_id={call.job.id}"
            partition = "None" if call.partition is None else f"Some({call.partition})"
            self.trace(
                f"engine: POOL_TIMING {event} {who} partition={partition} {self.field(('rust', event), call)}"
            )

    def draw(self, name, call):
        took_ms = super().draw(name, call)
        if ("during", name) in self.timers:
            self.spawn(self.print_later(("during", name), call), took_ms * self.dice.uniform(0.2, 0.8))
        return took_ms

    def print_later(self, place, call):
        self.print_line(place, call)
        yield 0


def tally(daemon, text=None):
    """For each column, how many calls have it right, null and wrong; and the notes."""
    analysis = examined(text or daemon.text).runs[0].analysis
    rows = {(row["job_id"], row["partition"], row["start_at_ms"]): row for row in analysis.logged.to_dicts()}
    counts = {}
    for column, values in daemon.truth.items():
        keys = {id(call): (call.job.id, call.partition, int(call.start)) for call in daemon.proved}
        pairs = [(rows[key].get(column), values[call]) for call, key in keys.items() if key in rows]
        null = sum(got is None for got, _ in pairs)
        right = sum(got == pytest.approx(wanted) for got, wanted in pairs)
        counts[column] = right, null, len(pairs) - right - null
    return counts, " ".join(analysis.run.records.notes)


def assert_right_or_null_with_a_note(daemon, least_right, text=None):
    counts, notes = tally(daemon, text)
    assert {column: wrong for column, (_, _, wrong) in counts.items() if wrong} == {}
    right, null, _ = map(sum, zip(*counts.values(), strict=True))
    assert right >= least_right * (right + null)
    assert not null or "could not be tied to one call" in notes


@pytest.mark.parametrize("seed", range(6))
def test_random_fields_are_found_on_their_own_calls(seed):
    rng = random.Random(seed)
    daemon = TimedDaemon(rng.sample(PLACES, 8), seed, workers=rng.randint(1, 3), torn=0.1 * (seed % 2))
    assert_right_or_null_with_a_note(daemon, 0.9)


@pytest.mark.parametrize("dialect", ["lock-timed", "ntt-detail", "narrow-lock"])
def test_every_place_at_once(dialect):
    places = [place for place in PLACES if dialect == "lock-timed" or place[1] != "mutex_wait_ms"]
    daemon = TimedDaemon(places, workers=1, dialect=dialect)
    assert len(daemon.truth) == len(places) + len(EVENTS)
    assert_right_or_null_with_a_note(daemon, 1)


# With seed 25, calls that start together fit one another's prep lines.
@pytest.mark.parametrize(("gpus", "seed"), [(2, 2), (4, 25), (8, 8)])
def test_several_gpus_leave_nulls_rather_than_guess(gpus, seed):
    daemon = TimedDaemon(
        PLACES, seed, gpus=gpus, jobs=porep_jobs(2 * gpus), slots=12 * gpus, budget=24 * gpus
    )
    assert_right_or_null_with_a_note(daemon, 0.7)


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_log_cut_at_both_ends(gpus):
    daemon = TimedDaemon(PLACES, gpus=gpus, jobs=porep_jobs(4), slots=12 * gpus, budget=24 * gpus)
    lines = daemon.text.splitlines(keepends=True)
    assert_right_or_null_with_a_note(daemon, 0.5, "".join(lines[len(lines) // 4 : -len(lines) // 4]))


def test_whole_jobs():
    jobs = [Job(f"wdpost-{n}", None, 9000 * n, "window-post") for n in range(12)]
    assert_right_or_null_with_a_note(TimedDaemon(PLACES, jobs=jobs), 0.95)


def test_without_a_clock_locked_lines_still_find_their_calls():
    daemon = TimedDaemon([("after", "batch_add_ms"), ("inside", "tail_msm_ms")])
    calls = examined(grep(daemon.text, "^CUZK_|^IO_TIMING")).runs[0].analysis.logged
    for column, values in daemon.truth.items():
        assert calls[column].to_list() == pytest.approx(list(values.values()))
