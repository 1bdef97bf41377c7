import lzma
import os
import shutil

import pytest

from gapscope.app.watch import files
from gapscope.app.watch.inbox import Inbox
from gapscope.app.watch.sources import readers_of
from gapscope.remote.request import Request
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError
from tests.watch.following import taken


class Followed:
    def __init__(self, path):
        self.path, self.old = path, path.with_name("rig.log.1")
        path.write_bytes(b"one\n")
        self.reader = files.FileReader([path], Inbox("rig"))
        self.inbox = self.reader.inbox

    def write(self, text, path=None):
        with (path or self.path).open("ab") as file:
            file.write(text)

    def new(self):
        self.reader.poll()
        return taken(self.inbox)


@pytest.fixture
def log(tmp_path):
    log = Followed(tmp_path / "rig.log")
    assert log.new() == b"one\n"
    yield log
    log.reader.close()


def test_a_half_written_line_waits_for_its_end(log):
    log.write(b"two\nms=2")
    assert log.new() == b"two\n"
    log.write(b"20\n")
    assert (log.new(), log.new()) == (b"ms=220\n", b"")


def test_a_renamed_file_is_read_until_the_daemon_moves_on(log):
    log.path.rename(log.old)
    log.path.touch()
    log.write(b"two\n", log.old)
    assert log.new() == b"two\n"
    log.write(b"thr", log.old)
    log.write(b"ee\n")
    assert log.new() == b"three\n"


@pytest.mark.parametrize("hole", [b"", bytes(8)], ids=["appending", "keeping its place"])
def test_copytruncate_loses_nothing(log, hole):
    log.write(b"two\n")
    shutil.copy(log.path, log.old)
    log.path.write_bytes(hole + b"three, and longer than before\n")
    assert log.new() == b"two\nthree, and longer than before\n"
    assert not log.inbox.notes


def test_truncation_without_a_copy_is_noted(log):
    log.path.write_bytes(b"a\n")
    assert log.new() == b"a\n"
    assert "truncated" in log.inbox.notes[0]


def test_a_file_replaced_by_a_longer_copy_is_not_read_twice(log):
    log.old.write_bytes(b"one\ntwo\n")
    log.old.replace(log.path)
    assert log.new() == b"two\n"


def test_a_deleted_log_is_down_until_it_is_back(log):
    log.path.unlink()
    assert log.new() == b"" and "No such file" in log.inbox.problem
    log.write(b"two\n")
    assert log.new() == b"two\n" and log.inbox.problem is None


def test_only_the_end_of_a_long_log_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BACKLOG_BYTES", 8)
    log = Followed(tmp_path / "rig.log")
    log.write(b"two\nthree\n")
    assert log.new() == b"three\n"
    log.reader.close()


def names(*logs, **request):
    return [reader.inbox.name for reader in readers_of(logs, [], Request(**request), User())]


def test_a_folder_gives_each_daemon_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.log", "a.log.1", "a.log.2.gz", "a.html", "b-out.log", "b-error.log", "c.err"):
        (tmp_path / name).write_text("text\n")
    assert names(".") == ["a.log", "b.log", "c.err"]
    assert names("a.log", "a.log.1", "./a.log") == ["a.log"]
    os.mkfifo("pipe")
    assert names("pipe", unit="pipe") == ["pipe", "pipe (2)"]


@pytest.mark.parametrize(
    ("logs", "remedy"),
    [
        ((), "no log was named"),
        (("gone.log",), "does not exist"),
        (("a.xz",), "gapscope check"),
        ((".",), "no file"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, monkeypatch, logs, remedy):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.xz").write_bytes(lzma.compress(b"text\n"))
    with pytest.raises(GapscopeError, match=remedy):
        names(*logs)
