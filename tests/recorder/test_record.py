"""`gapscope record` as a user runs it, with the real library and a stand-in for CUPTI."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gapscope.cli.record import _diagnose, _seconds
from gapscope.evidence.cards import Card
from gapscope.evidence.traces.activity import read_activity
from gapscope.recorder.library import cupti_libraries
from gapscope.util.errors import GapscopeError
from tests.helpers import RECORDINGS

HERE = Path(__file__).parent
# What `gapscope record -o out --no-report` calls, without the time that the command line takes to load.
SESSION = """
import pathlib, sys
from gapscope.recorder.session import record
sys.exit(record(sys.argv[1:], pathlib.Path("out"), 0, None, None))"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="record runs on Linux only")


def program(code):
    return [sys.executable, "-I", "-S", "-u", str(HERE / "program.py"), code]


def build_stand_in(path, *flags):
    options = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", *flags]
    subprocess.run(["g++", *options, HERE / "cupti.cpp", "-o", path], check=True)
    return {"STAND_IN": str(path), "GAPSCOPE_CUPTI": str(path)}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    return {**os.environ, **build_stand_in(folder / "cupti.so"), "XDG_CACHE_HOME": str(folder)}


class Recorder:
    def __init__(self, folder, environment):
        self.folder, self.environment, self.started = folder, environment, []

    def start(self, command, flags=("--no-report",), env=(), launcher=(), **options):
        """With `flags` None, only the recording session runs."""
        entry = ["-c", SESSION] if flags is None else ["-m", "gapscope", "record", "-o", "out", *flags, "--"]
        words = [*launcher, sys.executable, *entry, *command]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        env = {**self.environment, **dict(env)}
        process = subprocess.Popen(
            words, cwd=self.folder, env=env, text=True, start_new_session=True, **streams
        )
        self.started.append(process)
        return process

    def run(self, command, **options):
        """The exit code, and all that was printed."""
        process = self.start(command, **options)
        printed = "".join(filter(None, process.communicate(timeout=100)))
        return process.returncode, printed

    def record(self, command, env=()):
        """For tests of the library and the files, in which the command line has no part."""
        return self.run(command, flags=None, env=env)

    @property
    def log(self):
        return (self.folder / "out/run.log").read_text()

    @property
    def activity(self):
        return read_activity(self.folder / "out/run.activity")


@pytest.fixture
def recorder(tmp_path, environment):
    yield (made := Recorder(tmp_path, environment))
    for process in made.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def test_every_kind_of_work_is_recorded_on_the_wall_clock(recorder):
    code, printed = recorder.run(
        program("""
print(time.time_ns()); gpu.launch(b"_ZN3ntt4spinILi0EEEvy", 1); time.sleep(0.05)
for copy in (1, 1, 1, 3, 10), (1, 1, 2, 3, 20), (1, 2, 3, 2, 30), (1, 8, 3, 3, 40), (22, 10, 3, 3, 50):
    gpu.transfer(*copy)
gpu.transfer(2, 0, 0, 0, 60); gpu.transfer(1, 9, 1, 1, 70); gpu.synchronize()
os.write(2, b"on stderr\\n"); print("on stdout"); os.chdir("/"); raise SystemExit(7)""")
    )
    launched_ns, *lines = recorder.log.splitlines()
    assert (code, lines) == (7, ["on stderr", "on stdout"])
    assert printed.startswith(recorder.log) and "7 kernels and copies" in printed
    activity = recorder.activity
    assert activity.records.select("gpu", "kind", "name", "bytes", "host_memory").rows() == [
        (1, "kernel", "spin", None, None),
        (0, "h2d", None, 10, "pageable"),
        (0, "h2d", None, 20, "pinned"),
        (0, "d2h", None, 30, "pinned"),
        (0, "d2d", None, 40, None),
        (0, "d2d", None, 50, None),
        (0, "memset", None, 60, None),
    ]
    start_ms, end_ms = activity.records.select("start_at_ms", "end_at_ms").row(0)
    assert -5 < start_ms - (int(launched_ns) - activity.origin_unix_ns) / 1e6 < 200
    assert end_ms - start_ms >= 50
    assert activity.gpus[1] == Card(
        "Stand-in GPU", "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1", "0000:4b:00.0"
    )
    assert (activity.clock, activity.notes) == ("own", ())


@pytest.mark.parametrize("loss", ["absent", "refused", "refused, and the clock is not the wall's"])
def test_without_the_timestamp_callback_records_still_lie_on_the_wall_clock(recorder, tmp_path, loss):
    if loss == "absent":
        env = build_stand_in(tmp_path / "later.so", "-DWITHOUT_CLOCK_CALLS")
    else:
        env = {"CALLBACK_RESULT": "27", "CLOCK_AHEAD_S": "0" if loss == "refused" else "-86400"}
    code = "print(time.time_ns()); gpu.launch(b'k', 0); gpu.synchronize(); print(time.time_ns())"
    recorder.record(program(code), env=env)
    activity = recorder.activity
    before_ms, after_ms = ((int(ns) - activity.origin_unix_ns) / 1e6 for ns in recorder.log.split())
    [(start_ms, end_ms)] = activity.records.select("start_at_ms", "end_at_ms").rows()
    assert before_ms - 5 < start_ms <= end_ms < after_ms + 5
    assert activity.notes == ()


@pytest.mark.parametrize("has_callback", [True, False])
def test_setting_the_system_clock_misplaces_no_record(recorder, has_callback):
    code = "work(0.5, b'before'); gpu.synchronize(); time.sleep(0.5); gpu.launch(b'across', 0)\n"
    code += "gpu.set_clock_forward(3600); work(0.3, b'after'); gpu.synchronize()"
    _, printed = recorder.record(program(code), env={"CALLBACK_RESULT": "0" if has_callback else "27"})
    records = recorder.activity.records
    assert set(records["name"]) == ({"before", "across", "after"} if has_callback else {"before"})
    assert records["start_at_ms"].min() > 0 and records["end_at_ms"].max() < 100_000
    assert printed.count("The system clock was set") == (0 if has_callback else 1)


def test_a_clock_that_was_set_before_the_recording_spoils_it_too(recorder):
    flags, env = ("--no-report", "--after", "1s"), {"CALLBACK_RESULT": "27"}
    _, printed = recorder.run(program("gpu.set_clock_forward(2); work(1.3)"), flags=flags, env=env)
    assert "The system clock was set" in printed and "No GPU activity was recorded" in printed


def test_dropped_and_unfinished_records_are_reported(recorder):
    _, printed = recorder.record(program("gpu.launch(b'a', 0); gpu.drop(11); gpu.launch(b'unfinished', 0)"))
    assert "12 records dropped" in printed
    assert (recorder.activity.dropped, len(recorder.activity.records)) == (12, 1)


def test_sigkill_loses_under_a_second_of_a_card_that_is_never_idle(recorder):
    code, printed = recorder.record(
        program("work(2, each_s=0.05); print(time.time_ns()); os.kill(os.getpid(), 9)")
    )
    activity = recorder.activity
    assert code == 137 and "was killed" in printed and "was killed" in activity.notes[0]
    assert (int(recorder.log) - activity.origin_unix_ns) / 1e6 - activity.records["end_at_ms"].max() < 1000


def test_child_processes_are_followed_and_their_cards_told_apart(recorder):
    first, second = (shlex.join(program(f"gpu.launch(b'{name}', 0); gpu.synchronize()")) for name in "ab")
    recorder.record(["sh", "-c", f"(sleep 0.3; FIRST_CARD=1 {second}) & {first}"])
    activity = recorder.activity
    assert sorted(activity.records.select("name", "gpu").rows()) == [("a", 0), ("b", 1)]
    assert activity.is_renumbered and activity.gpus[1].bus == "0000:4b:00.0"


def test_a_forked_child_does_not_repeat_its_parents_records(recorder):
    recorder.record(program("gpu.launch(b'a', 0); gpu.synchronize(); os.fork() and os.wait()"))
    assert len(recorder.activity.records) == 1


def test_after_and_for_bound_the_recording_and_the_program_runs_on(recorder):
    code = "signal.signal(15, lambda *_: print('late') or os._exit(5)); print('early'); work(60)"
    process = recorder.start(program(code), flags=("--no-report", "--after", "1.5s", "--for", "500ms"))
    assert "The program runs on" in process.stderr.readline()
    assert "Saved the output" in process.stderr.readline()
    process.terminate()
    assert process.communicate(timeout=30) == ("early\nlate\n", "")
    assert (process.returncode, recorder.log) == (5, "early\n")
    activity = recorder.activity
    assert 1500 <= activity.covered_ms[0] <= activity.records["start_at_ms"].min() < 2000
    assert 2000 <= activity.covered_ms[1] < 3000


COUNTING = """
got = []
signal.signal(signal.{name}, lambda *_: got.append(1)); print("ready")
while not got: work(0.02)
work(0.3); print("got", len(got)); raise SystemExit(3)"""


@pytest.mark.parametrize(("name", "flags"), [("SIGINT", ("--no-report",)), ("SIGHUP", None)])
def test_a_signal_is_passed_on(recorder, name, flags):
    process = recorder.start(program(COUNTING.format(name=name)), flags=flags)
    process.stdout.readline()
    process.send_signal(signal.Signals[name])
    assert process.communicate(timeout=30)[0] == "got 1\n" and process.returncode == 3


def test_ctrl_c_at_a_terminal_reaches_the_program_once(recorder):
    keyboard, terminal = pty.openpty()
    owning = ["sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh"]
    process = recorder.start(program(COUNTING.format(name="SIGINT")), launcher=owning)
    process.stdout.readline()
    os.write(keyboard, b"\x03")
    assert process.communicate(timeout=30)[0] == "got 1\n" and process.returncode == 3
    os.close(keyboard), os.close(terminal)


def test_the_program_and_its_recording_outlive_gapscope(recorder):
    code = "print('ready'); work_until('go'); print('alive'); gpu.synchronize()"
    process = recorder.start(program(code), flags=None)
    process.stdout.readline()
    process.kill()
    process.wait()
    time.sleep(0.1)
    (recorder.folder / "go").touch()
    assert process.communicate(timeout=30)[0] == "alive\n"
    assert recorder.log == "ready\nalive\n" and not recorder.activity.notes


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GAPSCOPE_CUPTI": "/no/such.so"}, "which is no file"),
        ({"GAPSCOPE_CUPTI": __file__}, "not a CUPTI library that loads"),
        ({"SUBSCRIBE_RESULT": "39"}, "CUPTI is already in use"),
        ({"ENABLE_RESULT": "15"}, "CUPTI_ERROR_NOT_INITIALIZED"),
        ({"CXX": "no-such-compiler", "XDG_CACHE_HOME": "empty"}, "Install g++"),
    ],
)
def test_the_program_runs_on_when_it_cannot_be_recorded(recorder, env, message):
    code, printed = recorder.record(program("work(0.02); print('done'); raise SystemExit(4)"), env=env)
    assert code == 4 and recorder.log.endswith("done\n")
    assert printed.count(message) == 1 and "The program runs on" in printed


def test_another_profilers_library_is_left_in_place(recorder):
    code, printed = recorder.record(
        ["printenv", "CUDA_INJECTION64_PATH"], env={"CUDA_INJECTION64_PATH": "x.so"}
    )
    assert (code, recorder.log) == (0, "x.so\n") and "already in use, by x.so" in printed


def test_a_program_that_takes_cupti_for_itself_is_reported(recorder):
    code, printed = recorder.record(
        program("work(0.1); gpu.synchronize(); time.sleep(0.5); work(0.02); gpu.take_over()")
    )
    assert code == 0 and "took CUPTI for itself" in printed
    assert "took CUPTI for itself" in recorder.activity.notes[0]


def test_a_full_disk_ends_the_files_and_not_the_program(recorder):
    recorder.record(["true"])  # builds the library while there is room
    code, printed = recorder.run(
        program(
            "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); work(0.6, each_s=0); print('x' * 9000, 'done')"
        ),
        launcher=["sh", "-c", 'ulimit -f 4; exec "$@"', "sh"],
    )
    assert code == 0 and "x done" in printed
    assert "run-2.activity: File too large" in printed and "run-2.log: File too large" in printed
    assert "could not write" in read_activity(recorder.folder / "out/run-2.activity").notes[-1]


def test_a_folder_or_an_output_that_cannot_be_written_does_not_stop_the_program(recorder):
    (recorder.folder / "out").touch()
    with Path("/dev/full").open("w") as full:
        code, printed = recorder.run(["sh", "-c", "seq 100000 && exit 6"], stdout=full)
    assert code == 6 and "Nothing is recorded" in printed


def test_a_missing_program_exits_as_in_a_shell_and_leaves_no_files(recorder):
    code, printed = recorder.record(["no-such-program"])
    assert code == 127 and "cannot run no-such-program" in printed
    assert not list((recorder.folder / "out").iterdir())


def test_a_provers_output_is_diagnosed_and_the_exit_code_kept(recorder):
    code, printed = recorder.run(["sh", "-c", f"cat '{RECORDINGS}/release-pageable.log'; exit 9"], flags=())
    assert code == 9 and "No process started CUDA" in printed
    assert "pageable memory" in (recorder.folder / "out/run.html").read_text()


def test_activity_that_does_not_fit_leaves_a_verdict_from_the_log(tmp_path, capfd):
    (activity := tmp_path / "run.activity").write_text(
        "#gapscope-recording\t1\t5\n1\t2\t3\t0\t\t0\t\tkernel\n"
    )
    _diagnose(RECORDINGS / "release-pageable.log", activity, tmp_path / "run.html")
    assert "pageable" in capfd.readouterr().out and (tmp_path / "run.html").exists()


def test_recording_imports_no_heavy_library():
    code = "import sys, gapscope.cli, gapscope.recorder.session; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"polars", "numpy"} & set(modules.split())


def test_the_pip_extras_cupti_is_found(tmp_path, monkeypatch):
    monkeypatch.delenv("GAPSCOPE_CUPTI", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    wanted = [tmp_path / "nvidia/cu13/lib/libcupti.so.13", tmp_path / "nvidia/cuda_cupti/lib/libcupti.so.12"]
    for path in wanted:
        path.parent.mkdir(parents=True)
        path.touch()
    assert cupti_libraries()[:2] == wanted


def test_lengths_of_time():
    assert [_seconds("--for", text) for text in ("90", "1.5s", "500ms", "1h30m")] == [90, 1.5, 0.5, 5400]
    assert [_seconds("--for", text) for text in ("1d", "2 hours", "10min")] == [86_400, 7200, 600]
    for text in ("soon", "-5s", "1e9", "1h30"):
        with pytest.raises(GapscopeError, match="not a length of time"):
            _seconds("--for", text)


IN_PROCESS = """
import ctypes, os, time
from gapscope.recorder.in_process import InProcessRecording, RecordingError
gpu = ctypes.CDLL(os.environ["STAND_IN"])
if library := os.environ.get("CUDA_INJECTION64_PATH"):
    ctypes.CDLL(library).InitializeInjection()
for work in {works}:
    gpu.launch(b"outside", 0); gpu.synchronize()
    try:
        recording, before_ns = InProcessRecording(), time.monotonic_ns()
        exec(work); gpu.synchronize()
        after_ns, found = time.monotonic_ns(), recording.stop()
        assert all(before_ns - 1e6 < each.start_ns <= each.end_ns < after_ns + 1e6 for each in found)
        print([each[2:] for each in found])
    except RecordingError as problem:
        print(problem)"""


def record_in_process(recorder, *works, env=()):
    """A line for each piece of work: its records, or why there are none."""
    command = [sys.executable, "-c", IN_PROCESS.format(works=works)]
    env = {**recorder.environment, "TMPDIR": str(recorder.folder), **dict(env)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
    assert (done.stderr, list(recorder.folder.iterdir())) == ("", [])
    return done.stdout.splitlines()


@pytest.mark.parametrize("callback_result", ["0", "27"])
def test_a_process_records_itself_again_and_again_and_never_with_holes(recorder, callback_result):
    work = "gpu.launch(b'ntt', 0); gpu.transfer(1, 1, 2, 3, 640)"
    whole = str([("kernel", "ntt", 0, ""), ("h2d", "", 640, "pinned")])
    works = (work, f"{work}; gpu.drop(3)", work, f"{work}; gpu.take_over()")
    *lines, last = record_in_process(recorder, *works, env={"CALLBACK_RESULT": callback_result})
    assert lines == [whole, "CUPTI dropped 3 records.", whole] and "took CUPTI for itself" in last


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GAPSCOPE_CUPTI": "/no/such.so"}, "which is no file"),
        ({"SUBSCRIBE_RESULT": "39"}, "CUPTI is already in use"),
        ({"ENABLE_RESULT": "15"}, "CUPTI_ERROR_NOT_INITIALIZED"),
    ],
)
def test_a_process_is_told_why_it_cannot_record_itself(recorder, env, message):
    first, second = record_in_process(recorder, "pass", "pass", env=env)
    assert message in first and first == second


def test_a_process_that_is_being_recorded_leaves_that_recording_alone(recorder):
    recorder.record([sys.executable, "-c", IN_PROCESS.format(works=["pass", "pass"])])
    assert recorder.log.count("already recording this process") == 2
    assert (len(recorder.activity.records), recorder.activity.notes) == (2, ())
