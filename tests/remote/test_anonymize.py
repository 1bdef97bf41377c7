"""A host that is fetched with --anonymize is named in no progress line, error or report."""

from pathlib import Path

from tests.anonymize.planted import cuzk_log, leaks_in


def test_a_fleet_of_hosts_is_fetched_without_naming_them(start, client):
    rig = start(alias="zanzibar")
    rig.write("marmot.log", cuzk_log().encode())
    client.add(rig, "quokka", True)
    client.add(rig, "wombat", True)
    hosts = ["zanzibar:~/marmot.log", "quokka:~/marmot.log", "wombat:~/deadbeef.log"]
    done = client.run("diagnose", *hosts, "-F", client.config, "--anonymize", "-o", "fleet")
    assert done.code == 1 and "host-" in done.err and len(list(Path("fleet").iterdir())) == 3
    assert leaks_in(done.out, done.err, Path("fleet")) == []
    assert "127.0.0.1" not in done.out + done.err
