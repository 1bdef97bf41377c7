"""Each proof's stages and the GPU's time, against a simulated host that knows the truth."""

import random

import pytest

from tests.adapters.bellperson.host import FORMS, Host, Proof, window, winning
from tests.helpers import by_id, grep, load_text, only_run

# Early and late locks, with and without a synthesis line, pre-emption and a second multiexp hold.
VERSIONS = ["0.14.2", "0.18.1", "0.20.0", "0.21.0", "0.22.0", "0.24.1", "0.26.0"]
OUTLINE = ("total", "synthesis", "prover", "vanilla", "parameters")
STAGES = ("lock_wait", "lock_held", "kernel_setup", "fft", "multiexp")


def assert_true(run, host, columns, slack_s=0.02):
    assert [job["proof_kind"] for job in run["jobs"]] == [proof.kind for proof in host.proofs]
    for job, proof in zip(run["jobs"], host.proofs, strict=True):
        got = {name: (job[f"{name}_ms"] or 0) / 1000 for name in columns}
        assert got == pytest.approx({name: proof.truth[name] for name in columns}, abs=slack_s), job["job_id"]
        assert job["status"] == "complete"


def assert_true_or_null(run, host, columns, slack_s):
    """Returns how many proofs have their stages."""
    told = [(job, proof) for job, proof in zip(run["jobs"], host.proofs, strict=True) if not job["shared_ms"]]
    for job in run["jobs"]:
        assert not job["shared_ms"] or [job[f"{name}_ms"] for name in STAGES] == [None] * len(STAGES)
    for job, proof in told:
        got = {name: (job[f"{name}_ms"] or 0) / 1000 for name in columns}
        assert got == pytest.approx({name: proof.truth[name] for name in columns}, abs=slack_s), job["job_id"]
    return len(told)


def causes_s(run):
    (gpu,) = run["gpus"]
    assert sum(cause["ms"] for cause in gpu["causes"].values()) == pytest.approx(gpu["window_ms"], abs=0.1)
    return {name: cause["ms"] / 1000 for name, cause in gpu["causes"].items()}


def side_by_side():
    return [Proof(0), Proof(31, synthesis=90, fft=71), winning(200), window(700), Proof(705, multiexp=99)]


@pytest.mark.parametrize("version", VERSIONS)
def test_debug_lines_time_the_stages_of_interleaved_proofs_or_give_null(version):
    host = Host(side_by_side(), version)
    run = only_run(host.log())
    assert_true(run, host, OUTLINE)
    assert assert_true_or_null(run, host, STAGES[1:], slack_s=0.1) >= 2
    assert_true_or_null(
        run, host, ["lock_wait"], slack_s=2.1
    )  # a wait for a PoSt hides the CPU step before it
    assert causes_s(run)["locked_work"] == pytest.approx(host.held_s, abs=0.05)
    assert causes_s(run)["compute"] == 0
    assert (run["prover"], run["dialect"]) == ("bellperson", version)


@pytest.mark.parametrize("version", VERSIONS)
def test_info_lines_keep_the_outline_and_bound_the_lock(version):
    host = Host(side_by_side(), version)
    run = only_run(host.log(debug=False))
    assert_true(run, host, OUTLINE)
    assert host.held_s - 0.01 <= causes_s(run)["locked_work"] <= host.held_s + 2
    assert any("bellperson=debug" in caveat for caveat in run["caveats"])


@pytest.mark.parametrize("version", VERSIONS)
def test_at_info_a_wait_lasts_until_the_other_proof_leaves(version):
    host = Host([Proof(0), Proof(190, synthesis=90, fft=71)], version)
    assert host.proofs[1].truth["lock_wait"] > 20
    assert_true(only_run(host.log(debug=False)), host, ("lock_wait", "fft", "multiexp"), slack_s=1)


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize("version", ["0.18.1", "0.22.0", "0.26.0"])
def test_a_crowded_gpu_is_never_called_idle_while_it_is_held(version, debug):
    draw = random.Random(version).uniform
    proofs = [
        Proof(n * 170 + draw(0, 160), synthesis=draw(80, 200), fft=draw(30, 60), multiexp=draw(60, 120))
        for n in range(25)
    ]
    proofs += [winning(draw(300, 4000)) for _ in range(4)]
    host = Host(sorted(proofs, key=lambda proof: proof.at), version)
    run = only_run(host.log(debug=debug))
    assert_true(run, host, OUTLINE)
    assert_true_or_null(run, host, STAGES[1:] if debug else ["fft", "multiexp"], slack_s=0.1 if debug else 2)
    assert host.held_s - 0.1 <= causes_s(run)["locked_work"] <= host.held_s * (1.0001 if debug else 1.02)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike_among_other_lines(form):
    host = Host([Proof(0), window(400, batches=2), Proof(900, "snap-update")])
    other = "2026-03-13T10:00:00.000+0800 INFO miner completed a > b\n"
    run = only_run(host.log(form).replace("\n", "\n" + other))
    assert_true(run, host, OUTLINE + STAGES, slack_s=4 if form == "env-logger" else 0.02)
    assert run["started_at"].startswith("2026-03-13T10:00:00")
    assert any("no zone" in caveat for caveat in run["caveats"]) == (form in ("text", "coloured"))
    assert [call["partition"] for call in run["partitions"]] == [None, 0, 1, None]


@pytest.mark.parametrize("form", ["curio", "curio-json"])
def test_curios_keys_separate_proofs_that_share_no_lock(form):
    host = Host([Proof(0), Proof(0.001, fft=80), Proof(1, multiexp=20)], children=True)
    run = only_run(host.log(form, debug=False))
    assert_true(run, host, OUTLINE + STAGES, slack_s=0.2)
    assert not any(call["doubt"] for call in run["partitions"])


def test_locks_for_single_cards_overlap():
    host = Host([Proof(0), Proof(17, fft=65)], per_card=True)
    run = only_run(host.log())
    assert_true(run, host, OUTLINE + STAGES)
    assert causes_s(run)["locked_work"] == pytest.approx(host.held_s, abs=0.05)


def test_supraseal_is_one_block_that_waits_for_the_one_before():
    host = Host([Proof(0), Proof(20), Proof(40, synthesis=20)], supraseal=True)
    run = only_run(host.log(debug=False))
    assert run["prover"] == "supraseal"
    assert_true(run, host, (*OUTLINE, "lock_wait", "lock_held"))
    assert {job["fft_ms"] for job in run["jobs"]} == {None}


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize("version", ["0.14.2", "0.22.0", "0.26.0"])
def test_a_log_cut_anywhere_invents_no_total(version, debug):
    lines = Host([Proof(0)], version).log(debug=debug).splitlines(keepends=True)
    for cut in range(3, len(lines) - 3, 8):
        for text in ("".join(lines[:cut]), "".join(lines[cut:])):
            run = only_run(text)
            assert [(job["status"], job["total_ms"]) for job in run["jobs"]] == [("cut", None)], text
            causes_s(run)


def test_a_killed_proof_takes_no_lines_of_the_next_process():
    host = Host([Proof(0, fault="killed"), Proof(600), Proof(1000)])
    run = only_run(host.log())
    killed, *run["jobs"] = run["jobs"]
    assert (killed["status"], killed["total_ms"]) == ("failed", None)
    del host.proofs[0]
    assert_true(run, host, OUTLINE + STAGES)
    assert causes_s(run)["unattributed"] == pytest.approx(600 - 105.2, abs=0.1)


def test_a_proof_that_returns_an_error_has_failed():
    run = only_run(Host([window(0, fault="error"), window(100)]).log())
    assert [job["status"] for job in run["jobs"]] == ["failed", "complete"]
    assert [incident["kind"] for incident in run["incidents"]] == ["failures"]
    assert "failed-proofs" in by_id(run["findings"])


def test_a_wait_for_another_process_is_not_idle_time():
    host = Host([Proof(0), Proof(10)], "0.18.1")
    host.records = [record for record in host.records if record[-1] == 1]
    run = only_run(host.log())
    assert causes_s(run)["unattributed"] == pytest.approx(host.proofs[1].truth["lock_wait"], abs=0.01)
    assert causes_s(run)["unattributed"] > 50


def test_without_bellpersons_lines_the_gpus_time_is_unknown():
    run = only_run(grep(Host([Proof(0)]).log(), "filecoin_proofs|storage_proofs"))
    assert causes_s(run)["unattributed"] > 300
    assert not run["findings"]


def test_an_upgrade_starts_a_run():
    later = Host([Proof(1000)], supraseal=True).log()
    runs = load_text(Host([Proof(0)], "0.22.0").log() + later).to_dict()["runs"]
    assert [(run["prover"], run["jobs"][0]["status"]) for run in runs] == [
        ("bellperson", "complete"),
        ("supraseal", "complete"),
    ]


def test_lines_that_a_shipper_repeated_count_once():
    host = Host([Proof(0), Proof(30)])
    assert_true(only_run("".join(line * 2 for line in host.log().splitlines(True))), host, OUTLINE + STAGES)


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize("version", ["0.14.2", "0.22.0"])
@pytest.mark.parametrize("stage", ["sector_open", "vanilla", "synthesis"])
def test_an_attempt_that_falls_silent_shifts_no_later_pairing(stage, version, debug):
    host = Host([window(0, hangs_in=stage), *(window(60 + 1800 * n) for n in range(4))], version)
    run = only_run(host.log(debug=debug))
    assert run["jobs"].pop(0)["status"] == "failed"
    del host.proofs[0]
    assert_true(run, host, OUTLINE)


def test_posts_that_read_their_sectors_together_get_no_total():
    jobs = only_run(Host([window(0, vanilla=50), window(10, vanilla=60), window(900)]).log())["jobs"]
    assert [job["status"] for job in jobs] == ["complete"] * 3
    assert [job["total_ms"] is None and job["vanilla_ms"] is None for job in jobs] == [True, True, False]


def test_c2s_that_start_together_are_told_apart_by_their_finish():
    host = Host([Proof(0, synthesis=200), Proof(0.001, synthesis=50), Proof(0.002)], load=0.5)
    assert_true(only_run(host.log(debug=False)), host, ("total", "synthesis", "prover"))


@pytest.mark.parametrize("unit", [None, "curio"])
@pytest.mark.parametrize("apart", [150, 400])
def test_curio_under_its_own_unit_waits_for_nothing(apart, unit):
    host = Host([*(Proof(n * apart) for n in range(4)), winning(620)], supraseal=True, children=True, load=5)
    host.proofs.sort(key=lambda proof: proof.at)
    run = only_run(host.log("json", unit=unit))
    assert_true(run, host, (*OUTLINE, "lock_wait", "lock_held"))
    assert "HARMONY" in by_id(run["findings"])["idle-in-synthesis"]["remedies"][0]["text"]
    assert run["incidents"] == []


@pytest.mark.parametrize("zone", [-5, 0, 8])
def test_lotuss_own_lines_give_the_zone(zone):
    run = only_run(Host([Proof(0), Proof(400)]).log(lotus_until=900, zone=zone))
    assert run["started_at"].startswith("2026-03-13T10:00:00")
    assert not any("no zone" in caveat for caveat in run["caveats"])


def test_a_go_line_on_another_clock_gives_no_zone():
    first, rest = Host([Proof(0)]).log().split("\n", 1)
    stranger = "2026-03-13T15:00:00.000+0100\tINFO\tother\tother/main.go:1\thello"
    assert any("no zone" in each for each in only_run(f"{first}\n{stranger}\n{rest}")["caveats"])
