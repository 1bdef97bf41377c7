import base64
import hashlib
import socket
import subprocess
import threading
from pathlib import Path

import paramiko
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from gapscope.remote.request import SshOptions
from gapscope.remote.ssh.connection import Connector
from gapscope.remote.ssh.ssh_config import resolve
from gapscope.remote.target import Target
from gapscope.remote.user import User
from tests.remote.sshd import PASSWORD, USER, keygen, make_key, public_line

LOG = "rig:cuzk.log"
PHRASE = "open sesame"


@pytest.fixture
def agent(new_server, client, cleanup, monkeypatch):
    """Starts an agent that holds this many useless keys and then the given ones."""

    def agent(useless, *keys):
        address = new_server().root / "agent"
        process = cleanup.enter_context(
            subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE)
        )
        cleanup.callback(process.terminate)
        process.stdout.readline()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
        spares = [client.folder / f"spare-{number}" for number in range(useless)]
        for spare in spares:
            make_key(spare)
        subprocess.run(["ssh-add", *spares, *keys], check=True, capture_output=True)
        return address

    return agent


def lock(key):
    keygen("-p", "-a", 1, "-P", "", "-N", PHRASE, "-f", key)


def test_a_refused_key_is_named(rig, client):
    make_key(rig.client_key)
    assert f"refused the key for {USER} (offered: {rig.client_key})" in client.fails(LOG)


@pytest.mark.parametrize(
    "form",
    [["-t", "rsa", "-b", 2048], ["-t", "rsa", "-b", 2048, "-m", "PEM"], ["-t", "ecdsa", "-m", "PKCS8"]],
)
def test_kinds_of_key_file(rig, client, form):
    keygen(*form, "-N", "", "-f", key := client.folder / "my 100% key")
    rig.authorize(public_line(key))
    client.drop("IdentityFile")
    client.fetches(LOG, "-i", key)


def test_a_file_that_is_no_key_and_one_that_is_missing(rig, client):
    client.drop("IdentityFile")
    assert "is not an Ed25519, ECDSA or RSA private key" in client.fails(LOG, "-i", f"{rig.client_key}.pub")
    assert "there is no key file" in client.fails(LOG, "-i", "absent")
    assert "there is no key to log in" in client.fails(LOG)


def test_the_connection_hash_in_a_key_name(rig, client):
    client.drop("IdentityFile")
    client.set(f"IdentityFile {client.folder}/%C", "ControlPath %C")
    settings = subprocess.check_output(["ssh", "-GT", "-F", client.config, "rig"], text=True)
    rig.client_key.rename(client.folder / settings.partition("controlpath ")[2].split()[0])
    client.fetches(LOG)


def packed(*strings):
    return b"".join(len(each).to_bytes(4) + each for each in strings)


def test_a_fido_key_in_the_agent_is_found_by_its_public_file(rig, client, cleanup):
    """The agent is a stand-in that signs as a security key does. sshd checks the signature."""
    kind, secret = b"sk-ssh-ed25519@openssh.com", ed25519.Ed25519PrivateKey.generate()
    blob = packed(kind, secret.public_key().public_bytes_raw(), b"ssh:")
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(rig.root / "agent"))
    listener.listen()

    def serve():
        with listener.accept()[0] as line, line.makefile("rb") as reader:
            while request := reader.read(int.from_bytes(reader.read(4))):
                reply = b"\x0c" + (1).to_bytes(4) + packed(blob, b"token")
                if request[0] == 13:  # sign
                    message, touched = paramiko.Message(request[1:]), b"\x01" + bytes(4)
                    _, data = message.get_binary(), message.get_binary()
                    signed = hashlib.sha256(b"ssh:").digest() + touched + hashlib.sha256(data).digest()
                    reply = b"\x0e" + packed(packed(kind, secret.sign(signed)) + touched)
                line.sendall(packed(reply))

    threading.Thread(target=serve, daemon=True).start()
    rig.authorize(public := f"{kind.decode()} {base64.b64encode(blob).decode()}")
    (client.folder / "token.pub").write_text(public + "\n")
    client.drop("IdentityFile")
    client.set(f"IdentityAgent {rig.root}/agent", "IdentitiesOnly yes")
    client.fetches(LOG, "-i", client.folder / "token.pub")
    assert "ED25519-SK" in rig.log


def test_an_agent_with_more_keys_than_the_server_allows_tries(start, client, agent):
    rig = start("MaxAuthTries 3")
    agent(7, rig.client_key)
    client.drop("IdentityFile")
    client.fetches(LOG)
    assert "maximum authentication attempts exceeded" in rig.log


def test_a_named_key_goes_before_the_agents(start, client, agent):
    rig = start("MaxAuthTries 3")
    agent(7)
    client.fetches(LOG)
    assert "Failed publickey" not in rig.log


def test_identities_only_keeps_the_agents_other_keys_back(rig, client, agent):
    agent(2, rig.client_key)
    client.drop("IdentityFile")
    client.set("IdentitiesOnly yes")
    client.fails(LOG, "-i", client.folder / "spare-0")
    assert rig.log.count("Failed publickey") == 1
    client.fetches(LOG, "-i", f"{rig.client_key}.pub")  # names a key that only the agent holds


def test_an_encrypted_key_in_the_configured_agent_needs_no_passphrase(rig, client, agent, monkeypatch):
    client.set(f"IdentityAgent {agent(0, rig.client_key)}", "IdentitiesOnly yes")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(client.folder / "dead"))
    lock(rig.client_key)
    Path(f"{rig.client_key}.pub").unlink()
    client.fetches(LOG)


@pytest.mark.parametrize("is_in_agent", [False, True])
def test_a_user_certificate(start, client, agent, is_in_agent):
    authority, key = make_key(client.folder / "authority"), client.folder / "certified"
    start().authorize(f"cert-authority {authority}")
    make_key(key)
    keygen("-s", client.folder / "authority", "-I", "me", "-n", USER, f"{key}.pub")
    client.drop("IdentityFile")
    if is_in_agent:
        agent(0, key)
    client.fetches(LOG, *("-i", key) * (not is_in_agent))


def test_an_encrypted_key_without_a_terminal(rig, client):
    lock(rig.client_key)
    assert "needs a passphrase" in client.fails(LOG)


def test_a_passphrase_is_asked_for_once_and_never_shown(rig, client):
    lock(rig.client_key)
    dialogue = [("Passphrase for", "mistyped"), ("Wrong. Passphrase for", PHRASE)]
    outcome = client.on_terminal(LOG, "rig:~/cuzk.lo?", dialogue=dialogue)
    assert outcome.code == 0
    assert PHRASE not in outcome.out


def test_a_wrong_passphrase_is_not_called_a_refused_key(rig, client):
    lock(rig.client_key)
    outcome = client.on_terminal(LOG, dialogue=[("Passphrase for", "mistyped")] * 3)
    assert outcome.code == 1
    assert f"wrong passphrase for {rig.client_key}" in outcome.out
    assert "refused" not in outcome.out
    assert "mistyped" not in outcome.out


def test_a_password_after_the_keys_have_used_up_the_tries(start, client, agent):
    start("PasswordAuthentication yes", "MaxAuthTries 2")
    agent(2)
    client.drop("IdentityFile")
    assert "run in a terminal to give a password" in client.fails(LOG)
    outcome = client.on_terminal(LOG, dialogue=[("Password for", "mistyped"), ("Refused.", PASSWORD)])
    assert outcome.code == 0
    assert PASSWORD not in outcome.out + "".join(path.read_text() for path in Path().glob("*.json"))


def test_a_wrong_password(start, client):
    start("PasswordAuthentication yes", "PubkeyAuthentication no")
    outcome = client.on_terminal(LOG, dialogue=[("Password for", "mistyped")] * 3)
    assert outcome.code == 1
    assert f"refused the password for {USER}" in outcome.out
    assert "mistyped" not in outcome.out


def test_a_key_and_then_a_password(start, client):
    start("PasswordAuthentication yes", "AuthenticationMethods publickey,password")
    assert "wants a password" in client.fails(LOG)
    assert client.on_terminal(LOG, dialogue=[("Password for", PASSWORD)]).code == 0


class Challenger(paramiko.ServerInterface):
    """OpenSSH asks such questions only through PAM, which would take a system account."""

    def get_allowed_auths(self, username):
        return "keyboard-interactive"

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", ("Code\x1b: ", False))

    def check_auth_interactive_response(self, responses):
        return paramiko.AUTH_SUCCESSFUL if responses == ["123456"] else paramiko.AUTH_FAILED


def test_keyboard_interactive(client, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

    def serve():
        transport = cleanup.enter_context(paramiko.Transport(listener.accept()[0]))
        transport.add_server_key(paramiko.ECDSAKey.generate())
        transport.start_server(server=Challenger())

    threading.Thread(target=serve, daemon=True).start()
    client.set("HostName 127.0.0.1", "UserKnownHostsFile none", "GlobalKnownHostsFile none")
    options = SshOptions(port=listener.getsockname()[1], config=client.config, accept_new=True)
    asked, replies = [], iter(["000000", "123456"])
    user = User(lambda *question: asked.append(question) or next(replies))
    with Connector(options, user, print).connect(resolve(Target("rig", USER), options)) as transport:
        assert transport.is_authenticated()
    assert asked == [(f"({USER}@127.0.0.1) Code\\x1b: ", True)] * 2
