import lzma
import os
import shutil

import pytest

from gapscope.app.watch import files
from gapscope.app.watch.inbox import Inbox
from gapscope.app.watch.sources import Folders, readers_of
from gapscope.remote.request import Request
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError
from tests.watch.following import fixture, taken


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
    assert "truncated" in log.inbox.notes[0] and log.inbox.loss


def test_lines_written_to_a_file_that_was_left_are_reported_as_lost(log):
    with log.path.open("ab", buffering=0) as daemon:
        log.path.unlink()  # as gzip does when it has packed it
        log.path.touch()
        daemon.write(b"two\n")
        assert log.new() == b"two\n"
        log.write(b"from another program\n")
        assert log.new() == b"from another program\n" and log.inbox.loss is None
        daemon.write(b"three\n")
    assert log.new().strip(b"\0\n") == b""
    assert "still being written" in log.inbox.notes[0] and log.inbox.loss


def test_the_status_gives_the_files_age(log):
    os.utime(log.path, (0, log.inbox.clock() - 600))
    log.new()
    assert log.inbox.status.is_running is None and 600 <= log.inbox.status.log_age_s < 660


def test_a_log_named_by_date_goes_on_in_the_next_days_file(tmp_path):
    for day in (12, 13):
        (tmp_path / f"rig-202603{day}.log").write_bytes(b"%d\n" % day)
    (reader,) = readers_of([str(tmp_path)], [], Request(), User())
    folders = Folders([str(tmp_path)], [reader])
    reader.poll()
    (tmp_path / "rig-20260314.log").write_bytes(b"14\n")
    reader.poll()
    reader.close()
    assert (reader.inbox.name, taken(reader.inbox)) == (f"{tmp_path}/rig.log", b"12\n13\n14\n")
    assert folders.new_readers() == []


def test_a_new_log_in_a_folder_gets_a_reader_but_a_renamed_one_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.log").write_text("text\n")
    folders = Folders(["."], readers_of(["."], [], Request(), User()))
    (tmp_path / "a.log").rename("before-upgrade.log")
    for name in ("a.log", "a.1.log", "b.log", "b.html"):
        (tmp_path / name).write_text("text\n")
    assert [reader.inbox.name for reader in folders.new_readers()] == ["b.log"]
    assert folders.new_readers() == []


def test_a_file_replaced_by_a_longer_copy_is_not_read_twice(log):
    log.old.write_bytes(b"one\ntwo\n")
    log.old.replace(log.path)
    assert log.new() == b"two\n"


def test_a_deleted_log_is_down_until_it_is_back(log):
    log.path.unlink()
    assert log.new() == b"" and "No such file" in log.inbox.problem
    log.write(b"two\n")
    assert log.new() == b"two\n" and log.inbox.problem is None


def test_a_copy_that_is_compressed_at_once_loses_nothing(log):
    log.path.with_name("rig.log.1.xz").write_bytes(lzma.compress(b"one\ntwo\n"))
    log.path.write_bytes(b"three\n")
    assert (log.new(), log.inbox.loss) == (b"two\nthree\n", None)


def test_a_prover_that_empties_its_log_as_it_starts_has_lost_nothing(log):
    log.path.write_bytes(start := fixture("cases/hung")[:4000].rpartition(b"\n")[0] + b"\n")
    assert (log.new(), log.inbox.loss) == (start, None)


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
