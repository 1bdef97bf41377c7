"""`check user@host`, which sees the process."""

from tests.helpers import run_main

SHARES_A_LOGIN = True


def test_a_killed_daemon_is_critical(rig, client, run_daemon):
    kill = run_daemon(">>cuzk.log 2>&1")
    command = ("check", "rig:~/cuzk.log", "-F", client.config, "--quiet", "--timeout", "60")
    assert "not running" not in run_main(*command).stdout
    kill()
    done = run_main(*command)
    assert (done.returncode, done.stderr) == (2, ""), done.stdout
    assert done.stdout.startswith("CRITICAL rig: The prover is not running.")
