"""Where stand-ins go in: each input passes through here. Outside `anonymizing`, all comes back unchanged."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gapscope.logs.anonymize.stand_ins import StandIns, current_stand_ins, standing_in
from gapscope.logs.read.paths import expand
from gapscope.util.errors import GapscopeError

if TYPE_CHECKING:
    from gapscope.analysis.window import Selection
    from gapscope.app.examined import ExaminedLog
    from gapscope.app.sampled import SampleFiles
    from gapscope.evidence.hostfacts import HostFacts
    from gapscope.evidence.sources import Evidence
    from gapscope.evidence.traces.records import Activity
    from gapscope.logs import Events


@contextmanager
def anonymizing(files: Iterable[Path], *, errors_too: bool = True) -> Iterator[StandIns]:
    """All that is read inside shares one set of stand-ins. `files` are the files and folders to be read."""
    names = StandIns()
    for given in files:
        names.watch_for_files([given])
        if not os.path.isdir(given):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            names.file(given)  # so that files count in the order given
        with suppress(GapscopeError):  # reading it will say why
            for found in expand([given]):
                names.watch_for_files(
                    [found.path, *(each for each in found.path.parents if given in each.parents)]
                )
    try:
        with standing_in(names):
            yield names
    except GapscopeError as problem:
        message = names.message(str(problem)) if errors_too else str(problem)
        if names.are_in(message):
            message += " The names here are stand-ins: to see the real ones, turn anonymising off."
        raise GapscopeError(message) from None
    except OSError as problem:
        if errors_too and problem.filename is not None:
            problem.filename = names.file(problem.filename)
        raise


def file_name(path: object) -> str:
    names = current_stand_ins()
    return names.file(path) if names else str(path)


def message(text: str) -> str:
    names = current_stand_ins()
    return names.message(text) if names else text


def events(real: "Events", facts: "HostFacts | None") -> "Events":
    if not (names := current_stand_ins()):
        return real
    from gapscope.logs.anonymize.events import AnonymousEvents

    for host in [facts.host] if facts else real.notes.hosts:  # before any that an error names
        names.watch_for_hosts([host])
        names.host(host)
    return AnonymousEvents(real, names)


def selection(real: "Selection", log: "Events") -> "Selection":
    """A job is chosen by its real id. bellperson's ids are gapscope's own, and only a C2's holds a name."""
    if not (names := current_stand_ins()) or real.job is None:
        return real
    if names.is_job(real.job):
        return replace(real, job=names.job(real.job))
    if "bellperson" in log.provers:
        return replace(real, job=names.text(real.job))
    raise GapscopeError("the log has no job of that id. --job takes real ids, not their stand-ins.")


def evidence(real: "Evidence") -> "Evidence":
    """The host's facts stay real, to be matched with samples. `log` replaces those that are shown."""
    if not (names := current_stand_ins()) or not (config := real.config):
        return real

    def replaced(value: object) -> object:
        if isinstance(value, list):
            return list(map(replaced, value))
        if isinstance(value, dict):
            return {names.text(key): replaced(each) for key, each in value.items()}
        return names.text(value) if isinstance(value, str) else value

    names.watch_for_hosts([real.facts.host] if real.facts else [])
    values = {names.text(key): replaced(value) for key, value in config.values.items()}
    return replace(real, config=replace(config, path=Path(names.file(config.path)), text="", values=values))


def activity(real: "Activity") -> "Activity":
    if not (names := current_stand_ins()):
        return real
    cards = {
        gpu: replace(card, uuid=card.uuid and names.named("card", card.uuid.lower()))
        for gpu, card in real.gpus.items()
    }
    notes = tuple(map(names.message, real.notes))
    return replace(real, path=Path(names.file(real.path)), gpus=cards, notes=notes)


def sample_files(real: "SampleFiles") -> "SampleFiles":
    read = [
        replace(each, path=Path(file_name(each.path)), notes=tuple(map(message, each.notes)))
        for each in real.read
    ]
    unreadable = {file_name(path): message(why) for path, why in real.unreadable.items()}
    return real._replace(read=read, unreadable=unreadable)


def log(real: "ExaminedLog") -> "ExaminedLog":
    """What is left once its events and its evidence have been through here."""
    if not (names := current_stand_ins()):
        return real
    facts = real.facts and _facts(names, real.facts)
    name = facts.host if facts else real.events.notes.host or names.file(real.name)
    return replace(real, name=name, facts=facts, caveats=list(map(names.message, real.caveats)))


def _facts(names: StandIns, real: "HostFacts") -> "HostFacts":
    def card(name: str) -> str:
        """CUDA takes any unique start of a UUID."""
        uuids = (gpu.uuid.lower() for gpu in real.gpus if gpu.uuid)
        return names.named(
            "card", next((each for each in uuids if each.startswith(name.lower())), name.lower())
        )

    visible = real.cuda_visible_devices and ",".join(
        each if each.isdigit() else card(each)
        for each in map(str.strip, real.cuda_visible_devices.split(","))
    )
    gpus = tuple(replace(gpu, uuid=gpu.uuid and card(gpu.uuid)) for gpu in real.gpus)
    return replace(real, host=names.host(real.host), gpus=gpus, cuda_visible_devices=visible)
