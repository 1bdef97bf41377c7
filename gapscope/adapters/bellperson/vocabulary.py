"""bellperson's causes and phases, and what to call them in front of a reader."""

from gapscope.model.vocabulary import CAUSES, LOCKED_WORK, Phase, Term, Vocabulary

KINDS = {
    "porep-c2": "C2",
    "snap-update": "SnapDeals proof",
    "window-post": "WindowPoSt",
    "winning-post": "WinningPoSt",
}
# fmt: off
PHASES = {
    "parameters": Phase("parameters", "The process loads or maps the circuit's parameter file.",
        "h2d_points", is_rare=True),
    "sector_open": Phase("opening sectors", "A PoSt opens the files of its sectors' trees on storage.",
        "h2d_vectors", is_rare=True),
    "vanilla": Phase("vanilla proofs", "A PoSt reads its challenged sectors from storage.",
        "h2d_vectors", is_rare=True),
    "synthesis": Phase("synthesis", "The CPU builds the circuits' witnesses.", "starved", is_rare=True),
    "cpu_steps": Phase("CPU steps", "Work outside the lock, such as converting the witness and checking the "
        "proof. A wait for another process's PoSt can hide here.", "handoff", is_rare=True),
    "lock_wait": Phase("waiting", "Another proof has the GPU or the PoSt's priority lock.",
        "no_work", is_rare=True),
    "wait_or_setup": Phase("wait or set-up", "Kernel set-up, or a wait for another process's lock. Only "
        "DEBUG lines tell them apart.", "cpu_msm", is_rare=True),
    "kernel_setup": Phase("kernel set-up", "The GPU's program is loaded, and under OpenCL perhaps compiled.",
        "lock_overhead", host_work="loading the program", is_rare=True),
    "fft": Phase("FFT", "The FFTs of every circuit, with the CPU's arithmetic between them.",
        "light_compute", host_work="arithmetic between FFTs", is_rare=True),
    "multiexp": Phase("multiexp", "The multi-exponentiations, with any wait for parameters from disk.",
        "locked_work", host_work="reading parameters", is_rare=True),
    "proving": Phase("proving", "A block that no line divides, such as all of SupraSeal's work.",
        "locked_work", host_work="the prover's CPU parts", is_rare=True),
    "shared": Phase("proving beside others", "Several proofs are in the prover, and no line tells which of "
        "them has the GPU and which waits.", "locked_work", host_work="the prover's CPU parts", is_rare=True),
    "cpu_proving": Phase("proving on the CPU", "FFTs and multiexps that ran with no GPU.",
        "barrier_wait", is_rare=True),
    "unknown": Phase("unknown", "Time for which the proof's lines are "
        "missing.", "unattributed", is_rare=True),
}
VOCABULARY = Vocabulary(
    causes={name: CAUSES[name] for name in ("unattributed", "compute")} | LOCKED_WORK | CAUSES | {
        "unattributed": Term("unknown", "Lines are missing, or a process outside this log may hold the GPU."),
        "h2d_vectors": Term("uploading vectors", "The GPU waits for a circuit's vectors to cross PCIe."),
        "h2d_points": Term("uploading", "The GPU waits for data to cross PCIe."),
        "handoff": Term("CPU work after synthesis",
            "No proof holds the GPU, and one that is synthesised works on the CPU."),
        "starved": Term("preparing a proof",
            "No proof holds the GPU, and one reads its sectors, loads parameters or is being synthesised."),
        "no_work": Term("no proof running", "No proof of this log is under way."),
    },
    phases=PHASES,
    reasons={"synthesis": "synthesis", "vanilla": "reading sectors", "parameters": "loading parameters"},
    timings={"prover_ms": None} | {f"{name}_ms": name for name in PHASES if name != "unknown"},
    partition_keys=("prover_ms", "lock_held_ms"),
    busy_source="The lock",
    call_noun=("batch", "batches"),
    row_noun=("batch", "batches"),
    call_total="total_ms",
    gap_meaning="no proof of this log holds the GPU",
    phase_advice="Proofs of one kind and size do the same work. A phase that swings shares the CPU, the "
    "storage or the card with something else.",
)
# fmt: on
