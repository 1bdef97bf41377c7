"""Notice a known field that is missing beside a new one, and say which alias would read it."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.windows import LOCKED, PREP_THREAD
from gapscope.logs.parse.grammar import Kind, kinds
from gapscope.logs.parse.new_fields import NewLine
from gapscope.logs.parse.quantities import unit_in_name
from gapscope.util.text import nearest

_LEAST_LIKENESS = 0.6
# The lines that every build prints, and those that every build with any of them prints.
_IN_EVERY_BUILD = ("ntt_msm_h", "batch_add", "tail_msm", *PREP_THREAD)
_EVENTS_OF_EVERY_BUILD = ("synth_end", "gpu_end", "synth_start", "gpu_start")  # those with a duration first
_WITH_MUTEX_LINES = tuple(kind for kind in LOCKED if kind != "prestage_setup")


def renamed_fields(log: RunLog, unexplained: list[str]) -> dict[str, str]:
    """From the name in the log to the known one. `unexplained` are the fields that fill missing time."""
    aliases: dict[str, str] = {}
    for line in log.events.new_lines.lines:
        if not log.has(line.kind.name):
            continue
        names = [new.name for new in line.fields.values()]
        if line.is_event and (event := _absent_event(log, str(line.head), names)):
            aliases[str(line.head)] = event
        elif kind := _known_kind(log, line, names):
            logged = {kind.column_for(name) for name in names}
            lacked = _missing_ms(log, kind) + (kind.required if line.head else [])
            missing = [name for name in dict.fromkeys(lacked) if name not in logged]
            if "worker" in missing and len(missing) > 1:  # a new line keeps its worker apart from its fields
                missing.remove("worker")
            spare = [name for name in names if kind.column_for(name) not in kind.fields]
            is_sole = len(missing) == len(spare) == 1 and (
                line.head is not None or missing[0] in kind.call_columns
            )
            aliases |= {spare[0]: missing[0]} if is_sole else dict(_alike(spare, missing))
        else:
            missing = [name for kind in _absent_kinds(log) for name in _missing_ms(log, kind)]
            aliases |= _alike(names, missing)
    phases = [f"{kind}_ms" for kind in _IN_EVERY_BUILD[:3] if not log.has(kind)]
    if len(phases) == len(unexplained) == 1:
        aliases.setdefault(unexplained[0], phases[0])
    return aliases


def alias_notes(log: RunLog, aliases: dict[str, str]) -> Iterator[str]:
    given = log.events.user_grammar.aliases
    for new, old in aliases.items():
        if mistyped := next((name for name, known in given.items() if known == old), None):
            yield f"The log has no field {mistyped}, which is given as an alias of {old}. Try {new}={old}."
        else:
            yield f"{old} is missing, and {new} is new. If it was renamed, add --alias {new}={old}."
    names = [new.name for line in log.events.new_lines.lines for new in line.fields.values()]
    for declared in log.events.user_grammar.fields if names else ():
        if declared not in names and (
            near := nearest(declared, set(names) - log.events.user_grammar.fields.keys())
        ):
            yield f"The log has no field {declared}, which the grammar declares. Try {near}."


def _absent_event(log: RunLog, event: str, names: list[str]) -> str | None:
    """One that the log lacks, whose name begins with the same word and which has the same durations."""
    for kind in (kinds()[name] for name in _EVENTS_OF_EVERY_BUILD if not log.has(name)):
        known, durations = kind.events[0], _missing_ms(log, kind)
        is_alike = event.partition("_")[0] == known.partition("_")[0] and set(durations) <= set(names)
        if is_alike and not any(event in each.events for each in kinds().values()):
            return known
    return None


def _known_kind(log: RunLog, line: NewLine, names: list[str]) -> Kind | None:
    """The line's own, or the one that it would be if it had all its fields."""
    if line.head is None:
        return line.kind
    for kind in kinds().values():
        if kind.is_timing and not kind.takes_new_lines:
            is_marked = any(line.head.startswith(marker) for marker in kind.grammar.markers)
            has_pattern = kind.grammar.syntax == "tracing" and kind.pattern and kind.pattern.match(line.head)
            shares_a_field = not log.has(kind.name) and kind.call_columns.keys() & map(kind.column_for, names)
            if (
                line.head in kind.events
                or has_pattern
                or (is_marked and (kind.key in names or shares_a_field))
            ):
                return kind
    return None


def _missing_ms(log: RunLog, kind: Kind) -> list[str]:
    stored = log.events.stored(kind.name, log.rows(kind.name))
    return [
        name
        for name, field in kind.fields.items()
        if field.unit == "ms" and name != "offset_ms" and (name not in stored or not stored[name].count())
    ]


def _absent_kinds(log: RunLog) -> list[Kind]:
    expected = _IN_EVERY_BUILD + (_WITH_MUTEX_LINES if log.has("lock_taken", "lock_released") else ())
    return [kinds()[kind] for kind in dict.fromkeys(expected) if not log.has(kind)]


def _alike(names: list[str], missing: list[str]) -> Iterator[tuple[str, str]]:
    stems = {_stem(name) for name in names}
    spare = [name for name in names if _stem(name) not in map(_stem, missing) or len(names) == 1]
    for old in missing:
        likeness = {name: SequenceMatcher(None, _stem(name), _stem(old)).ratio() for name in spare}
        best = max(likeness, key=likeness.__getitem__, default=None)
        if best and likeness[best] >= _LEAST_LIKENESS and (_stem(old) not in stems or len(names) == 1):
            spare.remove(best)
            yield best, old


def _stem(name: str) -> str:
    return name.rpartition("_")[0] if unit_in_name(name) else name
