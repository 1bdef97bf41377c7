"""Runs gapscope as a user would, with an ssh config and a known_hosts of its own."""

import getpass
import os
import pty
import select
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from unittest import mock

import typer.main

from gapscope.cli import main

_get_command_once = cache(typer.main.get_command)  # building the options costs as much as a small fetch


@dataclass
class Outcome:
    code: int
    out: str
    err: str


class Client:
    def __init__(self, folder, capsys):
        self._capsys = capsys
        self.folder = folder
        self.config, self.known_hosts = folder / "config", folder / "known hosts"
        self.config.write_text("")
        self.known_hosts.write_text("")

    def add(self, server, alias="rig", is_known=True):
        self.config.write_text(self.config.read_text() + server.ssh_config(alias, self.known_hosts))
        if is_known:
            self.known_hosts.write_text(self.known_hosts.read_text() + server.known_hosts_line + "\n")

    def set(self, *settings, host="rig"):
        """ssh takes the first value that it finds, so these go on top."""
        self.config.write_text("\n ".join([f"Host {host}", *settings]) + "\n" + self.config.read_text())

    def drop(self, setting):
        lines = self.config.read_text().splitlines(keepends=True)
        self.config.write_text("".join(line for line in lines if setting not in line))

    def run(self, command, *arguments):
        words = ["gapscope", command, *map(str, arguments)]
        with mock.patch.object(sys, "argv", words), mock.patch("typer.main.get_command", _get_command_once):
            try:
                main()
                code = 0
            except SystemExit as stop:
                code = stop.code
        return Outcome(code, *self._capsys.readouterr())

    def fetch(self, *arguments):
        return self.run("fetch", "-F", self.config, *arguments)

    def fetches(self, *arguments):
        outcome = self.fetch(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome

    def fails(self, *arguments):
        outcome = self.fetch(*arguments)
        assert outcome.code == 1, outcome
        assert "unexpected" not in outcome.err, outcome.err
        return outcome.err

    def spawn(self, *arguments, **settings):
        words = [sys.executable, "-m", "gapscope", "fetch", "-F", self.config, *map(str, arguments)]
        # A test run started with `&` ignores SIGINT, and the command would inherit that.
        words = [shutil.which("env", path=os.defpath), "--default-signal=INT", *words]
        return subprocess.Popen(words, start_new_session=True, **settings)

    def on_terminal(self, *arguments, dialogue):
        """Answer each (prompt, reply) in turn. `out` is all that the terminal showed."""
        ours, theirs = pty.openpty()
        with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
            talk = pool.submit(_talk, ours, dialogue)
            stack.callback(os.close, theirs)
            for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
                stream = stack.enter_context(open(theirs, mode, buffering=1, closefd=False))
                stack.enter_context(mock.patch.object(sys, name, stream))
            # getpass prefers /dev/tty, which is the terminal of whoever runs the tests.
            without_tty = SimpleNamespace(**vars(os) | {"open": mock.Mock(side_effect=OSError)})
            stack.enter_context(mock.patch.object(getpass, "os", without_tty))
            code = self.fetch(*arguments).code
        return Outcome(code, talk.result(), "")


def _talk(terminal, dialogue):
    shown, answered_at, waiting = b"", 0, list(dialogue)
    while select.select([terminal], [], [], 60)[0] and (text := _read(terminal)):
        shown += text
        if waiting and waiting[0][0].encode() in shown[answered_at:]:
            os.write(terminal, waiting.pop(0)[1].encode() + b"\n")
            answered_at = len(shown)
    os.close(terminal)  # which also ends a wait for an answer that the dialogue lacks
    assert not waiting, shown
    return shown.decode()


def _read(terminal):
    try:
        return os.read(terminal, 1 << 16)
    except OSError:  # how Linux says that the other side has closed
        return b""
