"""Reading a cuzk.toml, checking it, and writing a better one."""

import json
import shutil
import tomllib

import pytest

from gapscope.adapters import adapt
from gapscope.evidence.config import config_beside, edited_text, read_config
from gapscope.evidence.hostfacts import HostFacts, save_facts
from gapscope.evidence.sources import Evidence
from gapscope.util.errors import GapscopeError
from tests.helpers import ROOT
from tests.whatif.command import gapscope
from tests.whatif.runs import diagnosed, engine, unranked

RIG = """# rig 7
[pipeline]
max_parallel_synthesis = 4  # it was enough once
enabled = true

# who may connect
[daemon]
listen = "127.0.0.1:9820"
"""


def config_of(tmp_path, text):
    (tmp_path / "cuzk.toml").write_bytes(text.encode())
    return read_config(tmp_path / "cuzk.toml")


def adapter_with(**evidence):
    (adapter,) = adapt(engine("budget-tight").adapter.log.events, Evidence(**evidence))
    return adapter


def write(tmp_path, name, text, *flags, **facts):
    log = tmp_path / f"{name}.log.xz"
    shutil.copy(ROOT / "fixtures/engine" / log.name, log)
    if facts:
        save_facts(log, HostFacts("rig", **facts))
    old = config_of(tmp_path, text).path
    return gapscope("whatif", log, "--config", old, "--write-config", tmp_path / "new.toml", *flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_gives_the_same_values(tmp_path, encoding):
    path = tmp_path / "rig.log.cuzk.toml"
    path.write_bytes('[memory]\r\ntotal_budget = "400GiB"  # café\r\n'.encode(encoding))
    assert config_beside(tmp_path / "rig.log").values == {"memory.total_budget": "400GiB"}
    assert config_beside(tmp_path / "other.log") is None


@pytest.mark.parametrize("last_line", ["total_budget = 400GiB\n", 'total_budget = "400GiB'])
def test_invalid_toml_gets_its_line_number(tmp_path, last_line):
    path = tmp_path / "cuzk.toml"
    path.write_text(f"# rig 7\n[memory]\n{last_line}")
    with pytest.raises(GapscopeError, match=r"not valid TOML.*line 3"):
        read_config(path)


@pytest.mark.parametrize(
    ("entry", "words", "correction"),
    [
        ('memory.total_budget = "312.5GiB"', "as 50 GiB", "312GiB"),
        ('memory.total_budget = "1TiB"', "as 50 GiB", "1024GiB"),
        ('memory.total_budget = "400G"', "as 50 GiB", "400GiB"),
        ('memory.total_budget = "Auto"', "as 50 GiB", None),
        ('memory.total_budget = "400"', "as bytes", None),
        ("memory.total_budget = 400", "refuses to start", None),
        ('memory.safety_margin = "512.5MiB"', "as 0", None),
        ('memory.eviction_min_idle = "1h"', "as five minutes", "60m"),
        ('gpus.gpu_threads = "32"', "a whole number", None),
        ("synthesis.partition_workers = 20", "pipeline.max_parallel_synthesis has taken its place", None),
        ("synthesis.max_parallel_synthesis = 20", "Did you mean pipeline.max_parallel_synthesis?", None),
        ('memory.total_buget = "400GiB"', "Did you mean memory.total_budget?", None),
    ],
)
def test_what_the_daemon_ignores_or_misreads_is_pointed_out(tmp_path, entry, words, correction):
    ((sentence, setting),) = adapter_with(config=config_of(tmp_path, entry)).config_problems()
    assert words in sentence
    assert (setting and setting.value) == correction


def test_a_sound_file_has_no_problem(tmp_path):
    text = RIG.replace("= 4", "= 18")
    text += '[memory]\ntotal_budget = "150 GiB"\neviction_min_idle = "600"\n[gpus]\ndevices = [0]\n'
    assert adapter_with(config=config_of(tmp_path, text)).config_problems() == []


def test_a_budget_beyond_a_containers_limit_is_a_finding():
    findings = unranked(diagnosed(adapter_with(facts=HostFacts("rig", ram_gib=120))))
    (finding,) = (each for each in findings.found if each.id == "configuration")
    assert "may use only 120 GiB" in finding.evidence[0]
    assert finding.remedies[0].settings[0].value == "115GiB"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "pipeline.enabled = true",
        "pipeline = { enabled = true }\n",
        "[pipeline]\r\nenabled = true # keep\r\n[daemon]\r\n",
        "pipeline.enabled = true\ndaemon.listen = 'x'\npipeline.slot_size = 0\n",
    ],
)
def test_any_layout_of_toml_is_edited(tmp_path, text):
    config = config_of(tmp_path, text)
    edited = edited_text(config, {"pipeline.max_parallel_synthesis": 9, "gpus.devices": (0, 1)})
    new = {"pipeline.max_parallel_synthesis": 9, "gpus.devices": [0, 1]}
    assert config_of(tmp_path, edited).values == {**config.values, **new}
    assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)


def test_a_new_key_goes_before_the_comment_that_heads_the_next_section(tmp_path):
    edited = edited_text(config_of(tmp_path, RIG), {"pipeline.synthesis_concurrency": 2})
    assert edited == RIG.replace("true\n", "true\nsynthesis_concurrency = 2\n")


def test_the_best_settings_go_into_a_copy_that_keeps_everything_else(tmp_path):
    done = write(tmp_path, "synth-4", RIG)
    new = (tmp_path / "new.toml").read_text()
    workers = tomllib.loads(new)["pipeline"]["max_parallel_synthesis"]
    assert workers >= 10 and new == RIG.replace("= 4 ", f"= {workers} ")
    assert (tmp_path / "cuzk.toml").read_text() == RIG
    assert f"+max_parallel_synthesis = {workers}" in done.words and "restart it" in done.words


def test_where_the_ram_is_unknown_it_says_how_much_the_budget_needs(tmp_path):
    text = '[memory]\ntotal_budget = "150GiB"\neviction_min_idle = "1h"\n'
    done = write(tmp_path, "budget-tight", text, "--memory-budget-gib", 400, "--json")
    memory = tomllib.loads((tmp_path / "new.toml").read_text())["memory"]
    assert memory == {"total_budget": "400GiB", "eviction_min_idle": "60m"}
    assert "needs 405 GiB of RAM" in json.loads(done.output)["written_config"]["warnings"][0]


@pytest.mark.parametrize("ram_gib", [155, 256])
def test_no_budget_is_written_that_the_ram_does_not_hold(tmp_path, ram_gib):
    done = write(tmp_path, "budget-tight", "", "--memory-budget-gib", 400, ram_gib=ram_gib)
    assert f"may use only {ram_gib} GiB" in done.error
    assert not (tmp_path / "new.toml").exists()


def test_a_safety_margin_that_the_operator_chose_is_kept_free(tmp_path):
    config = config_of(tmp_path, '[memory]\nsafety_margin = "106GiB"\n')
    advice = diagnosed(adapter_with(config=config, facts=HostFacts("rig", ram_gib=256))).advice
    assert advice.tuning is None
    assert any("The budget is automatic" in each.how for each in advice.ranking if each.id == "ram")


def test_it_writes_neither_over_its_input_nor_on_a_host(tmp_path):
    log = tmp_path / "rig.log.xz"
    shutil.copy(ROOT / "fixtures/engine/synth-4.log.xz", log)
    assert "--config" in gapscope("whatif", log, "--write-config", tmp_path / "new.toml").error
    fetched = tmp_path / "rig.log.xz.cuzk.toml"
    fetched.write_text(RIG)
    for flags in (["--config", fetched], []):
        assert "one of the inputs" in gapscope("whatif", log, *flags, "--write-config", fetched).error
    assert fetched.read_text() == RIG
    assert (
        "never writes there" in gapscope("whatif", log, "--write-config", "me@rig.invalid:/cuzk.toml").error
    )
