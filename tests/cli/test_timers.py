"""An engineer's own timers, from the log to each output; aliases; grammars; and bad input of each."""

import json
import re

import polars as pl
import pytest

import gapscope
from tests.helpers import examined, grep, load_text, recording, run_main

LOG = recording("release-pinned")
BATCH_ADD = r"CUZK_TIMING: gpu_tid=0 batch_add_ms=(\d+)"
GRAMMAR = '[srs]\nfields.srs_upload_ms = { label = "SRS <upload>", cause = "h2d_points" }\n'


def edited(replacement, pattern=BATCH_ADD, text=LOG):
    return re.sub(pattern, replacement, text)


def split(text=LOG, ms=30):
    line = "CUZK_TIMING: gpu_tid=0 {}={}"
    return edited(
        lambda old: f"{line.format('srs_upload_ms', ms)}\n{line.format('batch_add_ms', int(old[1]) - ms)}",
        text=text,
    )


def analysed(text, **request):
    log = examined(text, **request)
    analysis = log.runs[0].analysis
    return analysis, " ".join([*log.caveats, *analysis.run.records.notes])


def causes_ms(analysis):
    return {cause: time.ms for cause, time in analysis.causes.items()}


@pytest.fixture(scope="module")
def clean():
    return analysed(LOG)[0]


@pytest.fixture
def grammar(tmp_path):
    def saved(text=GRAMMAR):
        (tmp_path / "timers.toml").write_text(text)
        return tmp_path / "timers.toml"

    return saved


@pytest.mark.parametrize(
    ("added", "column", "dtype", "factor"),
    [
        (r" chunks=\1", "chunks", pl.Int64, 1),
        (r" (chunks=\1)", "chunks", pl.Int64, 1),
        (r' mode="a b" using msm.window=\1', "msm_window", pl.Int64, 1),
        (r"\nCUZK_H2D: gpu=H100 done [a=1;h2d-copy=\1sec]", "h2d_copy_ms", pl.Int64, 1000),
        (r"\nCUZK_H2D: points=\1.0e3", "points", pl.Float64, 1000),
        (r", Chunks=\1,", "chunks", pl.Int64, 1),
        (r" wait_us=\1ms", "wait_us", pl.Int64, 1000),
        (r"\nCUZK_TIMING: upload_ms=\1", "new_upload_ms", pl.Int64, 1),
        (r"\nCUZK_TIMING: sync_ms=\1", "sync_ms", pl.Int64, 1),
        (r"\nCUZK_H2D: staged 3 vectors took=\1 us (pinned)", "took_ms", pl.Float64, 0.001),
        (r"\nMSM_TIMING mode=fast rate=\1.0GB/s", "rate_gbps", pl.Float64, 1),
        (r"\nCUZK_H2D: batch_add_ms=\1", "h2d_batch_add_ms", pl.Int64, 1),
        (r"\nCUZK_H2D: part=\1\nCUZK_H2D: part=\1", "part", pl.Int64, 2),
    ],
)
def test_a_field_is_a_typed_column_and_moves_no_cause(clean, added, column, dtype, factor):
    analysis, _ = analysed(edited(r"\g<0>" + added))
    assert analysis.logged.schema[column] == dtype
    assert analysis.logged[column].to_list() == pytest.approx(list(clean.logged["batch_add_ms"] * factor))
    assert causes_ms(analysis) == causes_ms(clean)


def test_another_crates_timing_line_is_read_and_is_no_failure():
    line = r"\g<0>\n\1 ERROR sppark::msm: MSM_TIMING sums \2 window=\3"
    analysis, _ = analysed(edited(line, r"(\S+) .*spawn_blocking prove_start (.*) spawn_to.*start_ms=(\d+)"))
    assert analysis.logged["window"].to_list() == analysis.logged["prove_start_ms"].to_list()
    assert analysis.run.failures.is_empty()


def test_a_known_field_keeps_its_fraction_and_changes_its_unit(clean):
    text = edited(r"gpu_ms=\1.5", r"gpu_ms=(\d+)", edited(r"CUZK_TIMING: gpu_tid=0 batch_add_ms=\g<1>250us"))
    calls = load_text(text).to_polars("calls")
    assert calls["batch_add_ms"].to_list() == list(clean.logged["batch_add_ms"] + 0.25)
    assert calls["gpu_ms"].to_list() == list(clean.logged["gpu_ms"] + 0.5)
    assert calls.schema["tail_msm_ms"] == pl.Int32


def test_an_event_about_a_whole_job_goes_to_each_of_its_calls():
    text = edited(r"\g<0>\nTIMELINE,\1,JOB_READY,\2,ready", r"TIMELINE,(\d+),SYNTH_START,(\S+),partition=0")
    calls = analysed(text)[0].logged
    assert calls["job_ready_at_ms"].equals(
        calls.select(pl.min("synth_start_at_ms").over("job_id")).to_series()
    )


def test_every_output_shows_it(tmp_path):
    (tmp_path / "run.log").write_text(edited(r"\g<0> chunks=\1\nCUZK_H2D: <b>$x$</b> wait_s=0.0004"))
    done = run_main("diagnose", "run.log", "--verbose", cwd=tmp_path)
    assert re.search(r"wait_s +30 +0.0004", done.stdout) and "chunks: in the batch_add line" in done.stdout
    page = (tmp_path / "run.html").read_text()
    assert 'id="new-fields"' in page and 'data-name="chunks"' in page and "<b>$x$" not in page
    (run,) = json.loads(run_main("diagnose", "run.log", "--json", cwd=tmp_path).stdout)["runs"]
    assert {field["column"]: field["unit"] for field in run["new_fields"]} == {"chunks": None, "wait_s": "s"}
    assert all((row["chunks"], row["wait_s"]) == (row["batch_add_ms"], 0.0004) for row in run["partitions"])


def test_a_number_that_cannot_be_read_gets_a_note():
    _, notes = analysed(edited(r"\g<0> points=\1k mode=fast ptr=0x7f00"))
    assert re.match(r"points=\d+k could not be read as a number", notes)


@pytest.mark.parametrize("kept", ["", "CUZK_"])
def test_the_table_of_calls_has_every_number_of_a_known_line(kept):
    text = edited(r"finish_ms=\1 drop_res_ms=\1", r"finish_ms=(\d+) drop_res_ms=\d+")
    calls = load_text(grep(edited(r"\g<0> total_ms=7", text=text), kept)).to_polars("calls")
    assert (calls["ntt_h_total_ms"] - calls["ntt_msm_h_ms"]).abs().max() <= 3 and calls["total_ms"].max() == 7
    if not kept:
        assert calls["drop_res_ms"].to_list() == calls["finish_ms"].to_list()
        assert calls["split_vectors_ms"].count() == calls["spawn_blocking_wall_ms"].count() == len(calls)


def test_compare_names_the_alias_of_a_run_that_it_cannot_measure_or_lacks_a_phase(tmp_path):
    for name, old, new in [("a", "", ""), ("b", "prep_msm_ms", "prep_ms"), ("c", "GPU_END", "GPU_DONE")]:
        (tmp_path / f"{name}.log").write_text(LOG.replace(old, new))
    done = run_main("compare", tmp_path)
    assert "prep_ms=prep_msm_ms" in done.stderr and "GPU_DONE=GPU_END" in done.stdout


@pytest.mark.parametrize("old", ["batch_add_ms", "gpu_total_ms", "GPU_START", "SYNTH_END"])
def test_check_is_not_alarmed_by_a_new_name(tmp_path, old):
    (tmp_path / "run.log").write_text(edited(r"\g<0>\nCUZK_H2D: errors=\1").replace(old, f"NEW_{old}"))
    done = run_main("check", "run.log", "--now", "end", cwd=tmp_path)
    assert done.returncode == 0 and "3 jobs done" in done.stdout


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("batch_add_ms=", "batch_addition_ms="),
        ("batch_add_ms=", "ones_ms="),
        ("gpu_total_ms=", "all_ms="),
        ("msm_invoke=", "msm_run="),
        ("prep_msm_ms=", "prep_ms="),
        ("mutex_held_ms=", "lock_ms="),
        ("ntt_kernels=", "launches="),
        (",worker=", ",thread="),
        ("GPU_START", "GPU_BEGIN"),
        ("SYNTH_END", "SYNTH_DONE"),
    ],
)
def test_the_suggested_alias_reads_a_renamed_field(clean, old, new):
    text = LOG.replace(old, new)
    (alias,) = re.findall(r"add --alias (\S+)\.", analysed(text)[1])
    analysis, notes = analysed(text, aliases=[alias])
    assert analysis.logged.equals(clean.logged) and not notes


def test_an_alias_reads_a_renamed_event(clean):
    analysis, _ = analysed(LOG.replace("GPU_PICKUP", "GPU_TAKE"), aliases=["GPU_TAKE=GPU_PICKUP"])
    assert analysis.logged.equals(clean.logged)


def test_an_alias_converts_the_unit_in_its_name(clean):
    analysis, _ = analysed(
        edited(r"CUZK_TIMING: gpu_tid=0 adds_us=\g<1>000"), aliases=["adds_us=batch_add_ms"]
    )
    assert analysis.logged["batch_add_ms"].to_list() == clean.logged["batch_add_ms"].to_list()


@pytest.mark.parametrize("name", ["release-pinned", "ntth-pageable", "two-gpus"])
def test_a_split_phase_is_unattributed_until_a_grammar_names_it(name, grammar):
    text = recording(name)
    before = causes_ms(analysed(text)[0])
    analysis, notes = analysed(split(text))
    after, added_ms = causes_ms(analysis), 30 * len(analysis.calls)
    assert after["unattributed"] == pytest.approx(added_ms, rel=0.05)
    assert after["barrier_wait"] == pytest.approx(before["barrier_wait"], abs=0.05 * added_ms)
    assert "matches the new srs_upload_ms" in notes

    analysis, notes = analysed(split(text), grammars=[grammar()])
    assert analysis.causes["h2d_points"].ms == pytest.approx(after["h2d_points"] + added_ms, rel=0.05)
    assert analysis.causes["unattributed"].ms < 0.1 * added_ms and "matches" not in notes
    phases = analysis.spans().filter(call=3)["phase"].to_list()
    assert phases.index("h_msm") < phases.index("srs_upload") < phases.index("batch_add")
    assert (
        analysis.breakdown.select(pl.sum_horizontal("^.*_ms$")).to_series().equals(analysis.calls["gpu_ms"])
    )


def test_compare_takes_no_split_for_a_change_of_cause(tmp_path, grammar):
    (tmp_path / "a.log").write_text(LOG)
    (tmp_path / "b.log").write_text(split())
    text = repr(gapscope.compare([tmp_path / "a.log", tmp_path / "b.log"], grammar=grammar()))
    assert re.findall(r"(?m)^(\S.*?)  .* (?:less|more) *$", text) == ["batch add"]
    assert "times srs_upload_ms apart from the known phases" in text


def test_time_that_no_line_explains_is_unattributed():
    analysis, notes = analysed(edited(lambda old: old[0].replace(old[1], str(int(old[1]) - 50))))
    assert analysis.causes["unattributed"].ms == pytest.approx(50 * 30, rel=0.05)
    assert "fall short of gpu_total_ms" in notes


def test_a_part_of_a_known_phase_is_not_counted_twice(clean, grammar):
    analysis, notes = analysed(edited(r"\g<0> srs_upload_ms=50"), grammars=[grammar()])
    assert causes_ms(analysis) == causes_ms(clean) and "a part of one of them" in notes


def test_a_grammar_adds_markers_patterns_and_units(clean, grammar):
    text = edited(r"\g<0>\n[prof] idle=\1\nstaged \1 vectors")
    own = "markers = ['[prof]']\n[a]\nfields.idle.unit = 'us'\n[b]\npattern = 'staged (?P<vectors>\\d+)'"
    calls = analysed(text, grammars=[grammar(own)])[0].logged
    assert calls["vectors"].to_list() == clean.logged["batch_add_ms"].to_list()
    assert calls["idle_ms"].to_list() == pytest.approx(list(clean.logged["batch_add_ms"] / 1000))


def test_nothing_leaks_into_the_next_load(grammar):
    text = split(LOG).replace("tail_msm_ms", "tails_ms") + "[prof] idle=1\n"
    before = load_text(text).to_dict()["runs"][0]["gpus"]
    own = grammar("markers = ['[prof]']\n" + GRAMMAR)
    assert (
        load_text(text, aliases={"tails_ms": "tail_msm_ms"}, grammar=own).to_dict()["runs"][0]["gpus"]
        != before
    )
    again = load_text(text)
    assert again.to_dict()["runs"][0]["gpus"] == before and "idle" not in again.to_polars("calls")


@pytest.mark.parametrize(
    ("odd", "note"), [("none", "is no number on 10 lines"), ("3MiB", "measures something else on 10 lines")]
)
def test_a_field_that_changes_type_spoils_nothing_else(clean, odd, note):
    values = iter([odd, "7ms", "7ms"] * 10)
    analysis, notes = analysed(edited(lambda old: f"{old[0]} wait={next(values)} chunks=4"))
    assert analysis.logged["wait_ms"].drop_nulls().to_list() == [7] * 20 and note in notes
    assert analysis.logged["chunks"].count() == 30 and causes_ms(analysis) == causes_ms(clean)


def test_a_name_of_ours_is_led_by_its_line(clean):
    text = edited(r"\g<0> run=7 gpu_ms=8 status=9 barrier_ms=1")
    calls = load_text(text).to_polars("calls")
    assert calls.select(pl.col("^batch_add_(run|gpu_ms|status|barrier_ms)$")).row(0) == (7, 8, 9, 1)
    assert calls.select(clean.logged.columns).equals(clean.logged)
    assert "run is the column batch_add_run" in analysed(text)[1]


def test_only_the_commonest_of_too_many_fields_are_columns(clean):
    numbers = iter(range(1000))
    text = edited(lambda old: f"{old[0]} chunks=4 " + " ".join(f"step{next(numbers)}=1" for _ in range(9)))
    analysis, notes = analysed(text)
    assert len(analysis.new_fields) == 200 and analysis.logged["chunks"].count() == 30
    assert "271 new fields" in notes and causes_ms(analysis) == causes_ms(clean)


@pytest.mark.parametrize(
    ("alias", "message"),
    [
        ("adds_ms=batch_ad_ms", "Try 'batch_add_ms'."),
        ("batch_add_ms=adds_ms", "Try adds_ms=batch_add_ms."),
        ("adds_ms", "is not NEW=OLD"),
        ("adds_bytes=batch_add_ms", "in bytes and the other in ms"),
    ],
)
def test_a_wrong_alias_gets_one_line(alias, message):
    done = run_main("diagnose", "never-read.log", "--alias", alias)
    assert done.returncode == 1 and message in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRAMMAR.replace("h2d_points", "h2d_point"), "Try 'h2d_points'."),
        (GRAMMAR.replace("h2d_points", "starved"), "Choose from compute"),
        (GRAMMAR.replace("label", "lable"), "Try 'label'."),
        (GRAMMAR.replace("fields", "field"), "Try 'fields'."),
        ("marker = ['X_PROF']", "Try 'markers'."),
        ("[a]\nfields.x = { unit = 'mib' }", "Try 'MiB'."),
        ("[a]\nfields.x = { label = 3 }", "must be text"),
        ("[a]\npattern = '(?P<took_ms>\\d+)'\nfields.tok_ms = {}", "Try 'took_ms'."),
        ("[a]\npattern = '('", "no regular expression"),
        ("# to do", "declares nothing"),
        ("[a", "not valid TOML"),
    ],
)
def test_a_wrong_grammar_gets_one_line(grammar, text, message):
    with pytest.raises(gapscope.GapscopeError, match=re.escape(message)) as raised:
        gapscope.load("never-read.log", grammar=grammar(text))
    assert "\n" not in str(raised.value)


def test_a_name_that_the_log_lacks_gets_the_nearest(grammar):
    _, notes = analysed(LOG.replace("batch_add_ms", "batch_sum_ms"), aliases=["batch_summ_ms=batch_add_ms"])
    assert "Try batch_sum_ms=batch_add_ms." in notes
    _, notes = analysed(split(), grammars=[grammar(GRAMMAR.replace("srs_upload", "srs_uplod"))])
    assert "Try srs_upload_ms." in notes


def test_another_programs_timing_lines_make_no_log():
    with pytest.raises(gapscope.GapscopeError, match="none that gapscope knows"):
        load_text("DB_TIMING rows=3\n")


def test_streams_saved_apart_join_though_only_one_has_fractions(tmp_path):
    text = edited(r"\1.5", r"(TIMELINE.*synth_ms=\d+)")
    (tmp_path / "out.log").write_text(grep(text, "^2026"))
    (tmp_path / "err.log").write_text(grep(text, "^2026", invert=True))
    calls = gapscope.load([tmp_path / "out.log", tmp_path / "err.log"]).to_polars("calls")
    assert (calls["synth_ms"] % 1).to_list() == [0.5] * 30 and calls["prove_start_ms"].count() == 30
