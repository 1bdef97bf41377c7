import subprocess
from pathlib import Path

import pytest

from tests.remote.sshd import keygen, make_key, public_line

LOG = "rig:cuzk.log"


@pytest.fixture
def stranger(client):
    return make_key(client.folder / "stranger")


def fingerprint(key):
    return subprocess.check_output(["ssh-keygen", "-lf", f"{key}.pub"], text=True).split()[1]


def test_an_unknown_key_is_shown_and_refused_without_a_terminal(start, client):
    rig = start(is_known=False)
    error = client.fails(LOG)
    assert fingerprint(rig.host_key) in error
    assert "--accept-new" in error
    assert client.known_hosts.read_text() == ""
    assert "publickey" not in rig.log


@pytest.mark.parametrize("is_hashed", [False, True])
def test_accept_new_adds_a_line_that_openssh_finds(start, client, stranger, is_hashed):
    rig = start(is_known=False)
    client.set(f"HashKnownHosts {'yes' if is_hashed else 'no'}")
    client.known_hosts.write_text(f"other {stranger}")  # with no newline
    assert fingerprint(rig.host_key) in client.fetches(LOG, "--accept-new").err
    assert ("127.0.0.1" in client.known_hosts.read_text()) != is_hashed
    for name in (f"[127.0.0.1]:{rig.port}", "other"):
        keygen("-F", name, "-f", client.known_hosts)
    assert client.fetches(LOG).err == ""


@pytest.mark.parametrize("policy", ["accept-new", "no"])
def test_the_ssh_config_may_allow_a_new_key(start, client, policy):
    start(is_known=False)
    client.set(f"StrictHostKeyChecking {policy}")
    assert "trusted the new host key" in client.fetches(LOG).err


@pytest.mark.parametrize(("reply", "code"), [("yes", 0), ("no", 1)])
def test_a_terminal_is_asked_once_for_hosts_side_by_side(start, client, reply, code):
    rig = start(is_known=False)
    outcome = client.on_terminal(LOG, "rig:~/cuzk.lo?", dialogue=[("(yes/no)", reply)])
    assert (outcome.code, outcome.out.count("(yes/no)")) == (code, 1)
    assert fingerprint(rig.host_key) in outcome.out
    assert client.known_hosts.read_text() == (rig.known_hosts_line + "\n") * (reply == "yes")


def test_a_changed_key_is_refused_whatever_the_settings(start, client, stranger):
    rig = start(is_known=False)
    client.set("StrictHostKeyChecking no")
    client.known_hosts.write_text(before := f"# hosts\n[127.0.0.1]:{rig.port} {stranger}\n")
    error = client.fails(LOG, "--accept-new")
    assert "CHANGED" in error
    assert f"{client.known_hosts} line 2" in error
    assert client.known_hosts.read_text() == before
    assert "publickey" not in rig.log


def test_a_revoked_key_is_refused_even_if_it_is_also_known(rig, client):
    client.known_hosts.write_text(f"{rig.known_hosts_line}\n@revoked * {rig.host_public}\n")
    assert "REVOKED" in client.fails(LOG, "--accept-new")


@pytest.mark.parametrize("is_binary", [False, True])
def test_revoked_host_keys_in_the_ssh_config(rig, client, stranger, is_binary):
    listing = client.folder / "revoked"
    client.set(f"RevokedHostKeys {listing}")
    for key, code in ((client.folder / "stranger", 0), (rig.host_key, 1)):
        listing.write_text(public_line(key) + "\n")
        if is_binary:
            keygen("-k", "-f", listing, f"{key}.pub")
        outcome = client.fetch(LOG)
        assert (outcome.code, "REVOKED" in outcome.err) == (code, bool(code))


def test_a_hashed_file(rig, client):
    keygen("-H", "-f", client.known_hosts)
    assert client.known_hosts.read_text().startswith("|1|")
    client.fetches(LOG)


def test_marker_lines_and_rubbish_leave_the_other_entries_in_force(rig, client, stranger):
    others = (
        f"@cert-authority *.invalid {stranger}\n@revoked * {stranger}\nbad line\n|1|x ssh-rsa é\n@new a b c\n"
    )
    client.known_hosts.write_text(others + rig.known_hosts_line + " a comment\n")
    client.fetches(LOG)
    client.known_hosts.write_text(others + f"[127.0.0.1]:{rig.port} {public_line(rig.client_key)}\n")
    assert "CHANGED" in client.fails(LOG, "--accept-new")


@pytest.mark.parametrize(
    ("hosts", "code"),
    [("a,[127.0.0.?]:*", 0), ("127.0.0.1", 0), ("[127.0.0.1]:1", 1), ("[127.*]:*,![127.0.0.1]:*", 1)],
)
def test_host_patterns(rig, client, hosts, code):
    client.known_hosts.write_text(f"{hosts} {rig.host_public}\n")
    assert client.fetch(LOG).code == code


@pytest.mark.parametrize(
    ("setting", "name"),
    [("first second", "second"), ('~/first "my hosts" third', "my hosts"), ("~/%h second", "second")],
)
def test_several_relative_files(rig, client, setting, name):
    client.set(f"UserKnownHostsFile {setting}")
    Path(name).write_text(rig.known_hosts_line + "\n")
    client.fetches(LOG)


def test_host_key_alias(rig, client):
    client.set("HostKeyAlias Pool")
    client.known_hosts.write_text(f"pool {rig.host_public}\n")
    client.fetches(LOG)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_a_host_known_by_a_kind_of_key_that_is_not_first_choice(new_server, client, kind):
    rig = new_server()
    keygen("-t", kind, *("-b", 2048) * (kind == "rsa"), "-N", "", "-f", key := rig.root / "host_key_2")
    client.add(rig.start(f"HostKey {key}"))
    client.known_hosts.write_text(f"[127.0.0.1]:{rig.port} {public_line(key)}\n")
    client.fetches(LOG)


@pytest.mark.parametrize(
    ("signing", "known", "error"),
    [
        (["-n", "127.0.0.1"], "@cert-authority * {authority}", None),
        (["-n", "elsewhere"], "@cert-authority * {authority}", "unknown"),
        (["-n", "127.0.0.1", "-V", "-2d:-1d"], "@cert-authority * {authority}", "unknown"),
        (["-n", "127.0.0.1"], "@cert-authority * {stranger}", "unknown"),
        (["-n", "127.0.0.1"], "@cert-authority * {authority}\n@revoked * {authority}", "REVOKED"),
    ],
    ids=["valid", "other-host", "expired", "other-authority", "revoked-authority"],
)
def test_host_certificates(new_server, client, stranger, signing, known, error):
    rig, authority = new_server(), make_key(client.folder / "authority")
    keygen("-s", client.folder / "authority", "-h", "-I", "rig", *signing, f"{rig.host_key}.pub")
    client.add(rig.start(f"HostCertificate {rig.host_key}-cert.pub"))
    client.known_hosts.write_text(known.format(authority=authority, stranger=stranger) + "\n")
    outcome = client.fetch(LOG)
    assert outcome.code == bool(error)
    assert Path("rig-cuzk.log.gz").exists() if error is None else error in outcome.err
