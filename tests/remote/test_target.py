from pathlib import Path

import pytest

from gapscope.remote.host import default_name
from gapscope.remote.request import Request, since_epoch_s
from gapscope.remote.target import Target, is_remote, parse_target
from gapscope.util.errors import GapscopeError


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("rig", Target("rig")),
        ("root@rig:", Target("rig", "root")),
        ("me@corp@rig:/a:b/c@d.log", Target("rig", "me@corp", path="/a:b/c@d.log")),
        ("rig:/log/cuzk@1.log", Target("rig", path="/log/cuzk@1.log")),
        ("root@rig:cuzk@1.log", Target("rig", "root", path="cuzk@1.log")),
        ("root@[::1]:~/a.log", Target("::1", "root", path="~/a.log")),
        ("ssh://root@rig:2222/", Target("rig", "root", 2222)),
        ("ssh://[::1]:2222/a%20b.log", Target("::1", port=2222, path="/a b.log")),
    ],
)
def test_forms(text, target):
    assert parse_target(text) == target


@pytest.mark.parametrize(
    "text",
    [
        "",
        "root@",
        "@rig",
        "a b",
        "$(x)",
        "-J",
        "-l@rig",
        "a'b@rig",
        "logs/a.log",
        "ssh://rig:0",
        "ssh://a%3Bb@rig",
    ],
)
def test_names_that_a_shell_or_ssh_could_misread_are_refused(text):
    with pytest.raises(GapscopeError):
        parse_target(text)


@pytest.mark.parametrize("text", ["root:hunter2@rig", "root:hunter2@rig:/a.log", "ssh://root:hunter2@rig/a"])
def test_a_password_in_a_target_is_not_repeated(text):
    with pytest.raises(GapscopeError, match="Leave the password out") as caught:
        parse_target(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["root@rig", "root@127.0.0.1:a.log", "rig:/a.log", "rig:~/a.log", "ssh://rig"]
)
def test_clear_hosts_are_remote(text):
    assert is_remote(text)


@pytest.mark.parametrize(
    "text", ["rig", "run.lgo", "-", "10:30.log", "cuzk@1.log", "logs/root@rig", "/a:/b", ""]
)
def test_what_may_be_a_mistyped_file_is_not(text):
    assert not is_remote(text)


def test_a_local_path_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("root@rig").touch()
    assert not is_remote("root@rig")


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        ("root@rig", {}, "rig"),
        ("ssh://[::1]:2222", {"since": "2h", "keep_all": True}, "1-2222-since-2h-all"),
        ("rig:/var/*.log", {}, "rig"),
        ("rig", {"unit": "../-$(a b)"}, "rig-a-b"),
    ],
)
def test_default_names_need_no_quoting(text, options, name):
    assert default_name(parse_target(text), Request(**options)) == f"{name}.log.gz"


@pytest.mark.parametrize(
    ("text", "epoch_s"),
    [
        ("90s", 99_910),
        ("1.5h", 94_600),
        ("2 hours ago", 92_800),
        ("9w", 0),
        ("1970-01-02T01:00+01:00", 86_400),
    ],
)
def test_since(text, epoch_s):
    assert since_epoch_s(text, now_s=100_000) == epoch_s
