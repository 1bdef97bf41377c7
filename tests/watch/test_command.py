"""The command as a user runs it, with a real Prometheus on loopback."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from gapscope.render.metrics import Metrics, parse_address
from gapscope.util.errors import GapscopeError
from tests.helpers import ROOT, run_cli
from tests.remote.sshd import need
from tests.watch.following import fixture, wait_for

EXAMPLES = ROOT / "examples"


def get(url):
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
        return reply.read().decode()
    return ""


def started(cleanup, *command, **settings):
    process = cleanup.enter_context(subprocess.Popen(list(map(str, command)), text=True, **settings))
    cleanup.callback(process.terminate)
    return process


def start_prometheus(cleanup, folder, target):
    """Returns a function that asks it a query."""
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(EXAMPLES / "alerts.yml")],
        "scrape_configs": [{"job_name": "gapscope", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
    started(cleanup, need("prometheus"), *flags, "--log.level=error", cwd=folder)

    def query(text):
        reply = get(f"http://{address}/api/v1/query?{urlencode({'query': text})}")
        found = json.loads(reply)["data"]["result"] if reply else []
        return [each for each in found if each["value"][1] != "NaN"]

    return query


def test_prometheus_scrapes_it_a_hang_fires_its_alert_and_the_dashboard_has_data(tmp_path):
    promtool, hung = need("promtool", "prometheus"), fixture("cases/hung")
    busy = fixture("engine/slow-trim-3workers")
    odd = tmp_path / 'a "rig"\\.log'
    early = hung.index(b"GPU_END", len(hung) // 10)
    with ExitStack() as cleanup:
        # This host takes the call and then says nothing, for longer than the test lasts.
        mute = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        dead = f"ssh://miner@127.0.0.1:{mute.getsockname()[1]}/cuzk.log"
        (tmp_path / "config").write_text("ConnectTimeout 600\nUserKnownHostsFile /dev/null\n")
        files = [cleanup.enter_context(path.open("wb", buffering=0)) for path in (odd, tmp_path / "hung.log")]
        command = sys.executable, "-m", "gapscope", "watch", dead, odd.name, "hung.log", "-F", "config"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        watch = started(cleanup, *command, "--listen", "0", cwd=tmp_path, **pipes)
        url = watch.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        query = start_prometheus(cleanup, tmp_path, url.split("/")[2])

        wait_for(lambda: get(url).count('state="unknown"} 1.0') >= 2)  # both are empty
        files[0].write(busy[: -len(busy) // 10])
        files[1].write(hung[:early])
        wait_for(
            lambda: len(query('gapscope_state{state="ok"} == 1')) == 2 and query("gapscope_calls_total > 0")
        )
        assert not query('ALERTS{alertstate="firing"}')
        files[0].write(busy[-len(busy) // 10 :])
        files[1].write(hung[early:])
        (alert,) = wait_for(lambda: query('ALERTS{alertstate="firing"}'))
        assert (alert["metric"]["alertname"], alert["metric"]["host"]) == ("ProverStalled", "hung.log")

        wait_for(lambda: len(query("increase(gapscope_proofs_total[15m]) > 0")) == 2)
        dashboard = json.loads((EXAMPLES / "grafana-dashboard.json").read_text())
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                assert query(target["expr"].replace("$host", ".*").replace("$window", "15m")), panel["title"]
        assert {each["metric"]["host"] for each in query("gapscope_source_up == 1")} == {odd.name, "hung.log"}

        text = get(url)
        subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
        assert "porep-1000" not in text
        used = re.findall(r"gapscope_\w+", (EXAMPLES / "alerts.yml").read_text())
        assert set(used) <= set(re.findall(r"(?m)^gapscope_\w+", text))
        watch.terminate()
        states = [line.split()[1] for line in watch.stdout if " hung.log: " in line]
        assert (watch.wait(), states) == (0, ["UNKNOWN", "OK", "CRITICAL"])


def test_promtool_passes_the_rules():
    promtool = need("promtool", "prometheus")
    subprocess.run([promtool, "test", "rules", "alerts.test.yml"], cwd=EXAMPLES, check=True)


def test_a_pipe_is_followed_to_its_end_and_the_textfile_holds_its_totals(tmp_path):
    text = fixture("engine/post-overwrite").decode()
    done = run_cli("watch", "-", "--json", "--textfile", "rig.prom", cwd=tmp_path, stdin=text)
    assert (done.returncode, done.stderr) == (0, "")
    last = json.loads(done.stdout.splitlines()[-1])
    assert (last["name"], last["state"], last["problems"]) == (
        "standard input",
        "critical",
        ["deadline", "lost-jobs", "unreadable"],
    )
    (written,) = tmp_path.iterdir()
    assert 'gapscope_proofs_total{host="standard input",kind="porep-c2"} 6.0' in written.read_text()


def test_listening_is_on_loopback_unless_a_host_is_named():
    forms = {"9877": "127.0.0.1", ":9877": "127.0.0.1", "0.0.0.0:9877": "0.0.0.0", "[::1]:9877": "::1"}
    assert {text: parse_address(text) for text in forms} == {
        text: (host, 9877) for text, host in forms.items()
    }
    for text in ("", "rig", "70000", "::1:9877"):
        with pytest.raises(GapscopeError, match="is not"):
            parse_address(text)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(GapscopeError, match="in use"),
        Metrics([]).serving(str(taken.getsockname()[1])),
    ):
        pass
