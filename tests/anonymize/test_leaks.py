"""No planted name is in any byte of any output."""

import json
import re
import shutil

import pytest

import gapscope
from gapscope.evidence.hostfacts import GpuFacts, HostFacts, save_facts
from gapscope.render.tables import TABLE_NAMES
from tests.anonymize.planted import CARD, WRAPPERS, bellperson_log, cuzk_log, leaks_in, saved
from tests.helpers import RECORDINGS, ROOT, run_main

CUZK = cuzk_log(torn=0.05)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "quokka"


@pytest.fixture
def run(tmp_path):
    """Runs a command in an empty folder, and looks at all that it prints and writes there."""
    folder = tmp_path / "wombat"
    folder.mkdir()

    def run(*arguments, code=0):
        done = run_main(*arguments, "--anonymize", cwd=folder)
        assert done.returncode == code, done.stderr
        assert leaks_in(done.stdout, done.stderr, folder) == []
        return done

    run.folder = folder
    return run


def fetched(home):
    log = saved(home / "quokka@zanzibar-7.log", CUZK)
    card = GpuFacts(0, "NVIDIA H100", uuid=CARD)
    save_facts(log, HostFacts("quokka@zanzibar-7:2222", (card,), cuda_visible_devices=CARD[:12]))
    config = '[memory]\ntotal_budget = ["/home/quokka", "203.0.113.9"]\n[zanzibar-7]\nf03141592 = 1'
    saved(log.with_name(f"{log.name}.cuzk.toml"), config)
    saved(log.with_name(f"{log.name}.samples") / "20260313T100000Z.smi.csv", "marmot\n")
    return log


def test_the_search_finds_the_names_where_nothing_is_anonymised(home, tmp_path):
    done = run_main("parse", fetched(home), "-o", tmp_path / "tables")
    found = " ".join(leaks_in(done.stderr, tmp_path / "tables"))
    assert all(name in found for name in ("3141592", "2718281", "zanzibar", "quokka", "marmot", "f00dcafe"))


@pytest.mark.parametrize(
    "command",
    [
        "diagnose --verbose --trace trace.json",
        "diagnose --json --job porep-3141592-2718281",
        "parse",
        "whatif",
        "plot --kind timeline -o {folder}/figure.svg",
    ],
)
def test_a_fetched_log(home, run, command):
    name, *flags = command.format(folder=run.folder).split()
    assert run(name, fetched(home), *flags).stdout


@pytest.mark.parametrize("wrapper", list(WRAPPERS)[1:])
def test_cuzk_in_a_wrapper(home, run, wrapper):
    log = saved(home / "marmot.log", WRAPPERS[wrapper](CUZK))
    run("parse", log, "--format", "csv", "--write-log", "sent.log")
    assert "after 2500 ms: out of memory" in (run.folder / "sent.log").read_text()


@pytest.mark.parametrize("form", ["text", "json", "broken-json", "curio", "curio-json", "damocles"])
def test_bellperson_in_each_form(home, run, form):
    text = bellperson_log(form, unit="lotus-worker-marmot", lotus_until=2000)
    log = saved(home / "marmot.log", text)
    run("parse", log, "--format", "csv", "--write-log", "sent.log")
    if form == "curio":
        assert "sector-2" in run("diagnose", log, "--job", "sector-2718282").stdout


def test_a_fleet_with_a_host_that_fails(home, run):
    saved(home / "zanzibar-7" / "cuzk.log", CUZK)
    saved(home / "marmot" / "cuzk.log", WRAPPERS["journal"](CUZK).replace("zanzibar-7", "zanzibar-8"))
    saved(home / "wombat farm.log", "")
    run("diagnose", home, code=1)
    assert {path.name for path in (run.folder / "gapscope-fleet").iterdir()} == {
        "index.html",
        "host-1.html",
        "file-3.html",
    }


def test_two_daemons_in_one_file(home, run):
    logs = [WRAPPERS["compose"](cuzk_log(seed=seed)).splitlines(keepends=True) for seed in (1, 2)]
    text = "".join(a + b.replace("zanzibar-7  |", "marmot  |") for a, b in zip(*logs, strict=False))
    done = run("parse", saved(home / "both.log", text), "--write-log", "sent.log")
    assert "2 daemons" in done.stderr and "gives the same" in done.stderr


def test_a_comparison_keeps_only_the_words_that_describe_a_run(home, run):
    logs = [saved(home / name, CUZK) for name in ("marmot-before.log", "203.0.113.9-workers4.log")]
    empty = saved(home / "sweep" / "wombat.log", "")
    saved(home / "sweep" / "marmot.log", CUZK)
    done = run("compare", *logs, empty.parent, "--json", "-o", "page.html")
    names = [each["name"] for each in json.loads(done.stdout)["runs"]]
    assert names[:2] == ["file-1-before.log", "file-2-workers4.log"] and len(set(names)) == 3


def test_a_trace_and_samples(home, run):
    home.mkdir()
    evidence = ROOT / "fixtures" / "evidence"
    log = shutil.copy(evidence / "prover.log", home / "marmot.log")
    trace = shutil.copy(evidence / "prover.activity.gz", home / "wombat.activity.gz")
    samples = shutil.copy(evidence / "query.csv", home / "zanzibar.csv")
    for arguments in ([log, "--activity", trace, "--samples", samples], [trace, "--samples", samples]):
        printed = run("diagnose", *arguments, "--json", "-o", "page.html").stdout
        assert '"measured"' in printed and not re.search("GPU-[0-9a-f]{8}", printed)


@pytest.mark.parametrize(
    "flags", ["{home}/marmot.log", "{log} --job marmot-9", "{log} --config {home}/wombat.toml"]
)
def test_an_error(home, run, flags):
    done = run("diagnose", *flags.format(home=home, log=fetched(home)).split(), code=1)
    assert "stand-ins" in done.stderr


def test_python(home):
    log = fetched(home)
    diagnosis = gapscope.load(log, anonymize=True)
    tables = [diagnosis.to_polars(name).write_ndjson() for name in TABLE_NAMES]
    assert leaks_in(json.dumps(diagnosis.to_dict()), repr(diagnosis), diagnosis._repr_html_(), *tables) == []
    assert list(gapscope.load_fleet(log, anonymize=True)) == ["host-1"]
    with pytest.warns(UserWarning, match="Set aside") as notes:
        comparison = gapscope.compare([log, log], anonymize=True)
    assert leaks_in(repr(comparison), *(str(note.message) for note in notes)) == []
    assert leaks_in(repr(gapscope.load(log))), "the next call has real names again"


@pytest.mark.parametrize("command", ["diagnose", "compare"])
def test_markdown_is_anonymised_unless_that_is_turned_off(home, tmp_path, command):
    logs = [fetched(home)] * (2 if command == "compare" else 1)
    done = run_main(command, *logs, "--markdown", "-o", tmp_path / "out" / "page.html")
    assert done.stdout and leaks_in(done.stdout, tmp_path / "out") == []
    assert "files written are stand-ins. --no-anonymize" in done.stderr
    assert "zanzibar-7" in run_main(command, *logs, "--markdown", "--no-anonymize").stdout


def test_a_page_with_real_names_still_names_no_folder(home, tmp_path):
    home.mkdir()
    log = shutil.copy(RECORDINGS / "ntth-pageable.log", home / "it's.log")
    trace = shutil.copy(RECORDINGS / "ntth-pageable.gpu.csv.gz", home)
    run_main("diagnose", log, "--activity", trace, "-o", tmp_path / "one" / "page.html")
    assert "ntth-pageable.gpu.csv.gz" in (tmp_path / "one" / "page.html").read_text()
    for rig, name in (("a", "ntth-pageable"), ("b", "release-pinned")):
        saved(home / "fleet" / rig / "cuzk.log", (RECORDINGS / f"{name}.log").read_text())
    run_main("diagnose", home / "fleet", "-o", tmp_path / "all")
    run_main("compare", home / "fleet", "-o", tmp_path / "one" / "pair.html")
    assert len(list((tmp_path / "one").iterdir())) == 2
    assert (tmp_path / "all" / "a-cuzk.html").exists()
    assert leaks_in(tmp_path / "one", tmp_path / "all") == []
