import pytest

from gapscope.remote.pull import streams
from tests.remote.logs import NOISE, daemon_lines, incompressible_lines, names_in, saved
from tests.remote.stand_ins import START_S, add_to_container, add_to_journal, rotate_container, vacuum_journal

SHARES_A_LOGIN = True
pytestmark = pytest.mark.usefixtures("without_facts")
both = pytest.mark.parametrize(
    ("add", "option"),
    [(add_to_journal, "--unit=cuzk"), (add_to_container, "--container=prover")],
    ids=["journal", "docker"],
)


def pull(client, *options):
    assert client.fetches("rig", "-o", "out.log.gz", *options).err == ""
    return saved("out.log.gz")


@both
def test_each_line_comes_once_though_many_share_a_time(rig, client, add, option):
    expected = add(rig, daemon_lines(0, 50), lambda number: START_S + number // 10)
    add(rig, NOISE, START_S + 4)
    assert pull(client, option) == expected
    assert pull(client, option) == expected
    expected += add(rig, daemon_lines(49, 60), START_S + 4)  # the first is the twin of a saved line
    expected += add(rig, daemon_lines(60, 61), START_S + 3)
    assert pull(client, option) == expected
    expected += add(rig, daemon_lines(61, 70), START_S + 60)
    assert pull(client, option) == expected
    assert pull(client, option) == expected


def test_the_journal_survives_a_clock_set_back(rig, client):
    expected = add_to_journal(rig, daemon_lines(0, 5))
    pull(client, "--unit=cuzk")
    expected += add_to_journal(rig, b"Suppressed 12 messages from cuzk.service\n", START_S - 3600)
    assert pull(client, "--unit=cuzk") == expected


@both
def test_since_and_all(rig, client, add, option):
    add(rig, daemon_lines(0, 5), START_S - 1)
    expected = add(rig, daemon_lines(5, 9) + NOISE)
    for _ in range(2):
        assert pull(client, option, "--all", "--since", "2026-03-13 10:00") == expected


@both
def test_an_interrupted_fetch_resumes(rig, client, relay, monkeypatch, add, option):
    monkeypatch.setattr(streams, "_CHECKPOINT_BYTES", 1 << 18)
    expected = add(rig, incompressible_lines(2_000_000), lambda number: START_S + number // 12)
    relay.limit_bytes = 1_000_000
    assert "dropped" in client.fails("rig", "-o", "out.log.gz", option)
    relay.downloaded_bytes, relay.limit_bytes = 0, None
    assert pull(client, option) == expected
    assert relay.downloaded_bytes < 750_000


@pytest.mark.parametrize("name", ["a b", "$(touch made)", "-f", "'\""])
def test_odd_names_stay_text(rig, client, name):
    for option, expected in (
        ("unit", add_to_journal(rig, daemon_lines(0, 5), unit=name)),
        ("container", add_to_container(rig, daemon_lines(5, 9), name=name)),
    ):
        client.fetches("rig", f"--{option}={name}", "-o", option)
        assert saved(option) == expected
    assert not (rig.home / "made").exists()


def test_a_wrong_name_is_explained(rig, client):
    assert "journalctl: not found" in client.fails("rig", "--unit=cuzk")
    add_to_journal(rig, daemon_lines(0, 5))
    add_to_container(rig, daemon_lines(0, 5))
    assert "Check the unit, or add --sudo" in client.fails("rig", "--unit=other")
    assert "No such container: other" in client.fails("rig", "--container=other", "--all")
    assert names_in(".") == []


@pytest.mark.parametrize(
    ("add", "drop", "option"),
    [
        (add_to_journal, vacuum_journal, "--unit=cuzk"),
        (add_to_container, rotate_container, "--container=prover"),
    ],
    ids=["journal", "docker"],
)
def test_lines_that_the_host_dropped_are_reported_and_no_more_are_lost(rig, client, add, drop, option):
    expected = add(rig, daemon_lines(0, 5))
    pull(client, option)
    add(rig, daemon_lines(5, 10), START_S + 60)
    drop(rig)
    assert "after 2026-03-13T10:00:00Z are missing" in client.fetches("rig", "-o", "out.log.gz", option).err
    expected += add(rig, daemon_lines(10, 15), START_S + 120)
    said = client.fetches("rig", "-o", "out.log.gz", option).err
    assert "after 2026-03-13T10:00:00Z and before 2026-03-13T10:02:00Z are missing" in said
    assert pull(client, option) == expected


def test_a_stopped_docker_is_not_called_a_wrong_name(rig, client):
    complaint = (
        "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
    )
    rig.stand_in("docker", f"echo '{complaint}' >&2; exit 1")
    for options in (["--container=prover"], []):
        error = client.fails("rig", *options)
        assert "Docker is not running" in error
        assert "Check the name" not in error
