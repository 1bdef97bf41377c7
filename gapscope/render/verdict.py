"""The verdict in plain words, shared by the terminal, the HTML report and Markdown."""

import math
from collections import Counter
from typing import NamedTuple

from gapscope.analysis import Analysis
from gapscope.evidence.hostfacts import HostFacts
from gapscope.model.estimate import TimeEstimate
from gapscope.model.findings import Finding
from gapscope.model.result import RunResult
from gapscope.model.vocabulary import is_lost
from gapscope.render.labels import resolved_window
from gapscope.util.text import counted, duration, percent


class Headline(NamedTuple):
    claim: str
    basis: str = ""  # in brackets, where the claim has a figure
    rest: str = ""


def headline(run: RunResult) -> str:
    return "".join(headline_parts(run))


def headline_parts(run: RunResult) -> Headline:
    """How much of the time the GPU really worked, beside what its calls suggest."""
    analysis = run.analysis
    compute, unknown = analysis.causes["compute"], analysis.causes.get("unattributed")
    if not analysis.window_ms:
        return Headline("No call ran to its end, so there is no GPU time to account for.")
    if analysis.work_cause == "locked_work":
        return Headline(_slow_stage(run) or _lock_time(analysis))
    if analysis.setup.proves_on_cpu:
        return Headline(
            "No GPU was measured. The CPU did the GPU's work, so the times below are not a card's."
        )
    used, busy_ms = len(analysis.used_gpus), analysis.timeline_busy_ms
    subject = "The GPU" if used == 1 else f"The {used} GPUs"
    unknown_share = analysis.share(unknown.ms) if unknown else 0
    if not compute.ms and unknown_share:
        return Headline(
            f"{subject} had a call in flight {percent(analysis.share(busy_ms or 0))} of the time. That is no "
            "measure of work, and the lines that would give one are missing."
        )
    if not analysis.setup.has_log:
        rest = " of the time."
    elif busy_ms is None:
        rest = " of the time that these lines cover. Idle time outside them is unknown."
    else:
        missing = f", with {percent(unknown_share)} unknown" if unknown_share >= 0.01 else ""
        busy = f"{analysis.vocabulary.busy_source} shows {percent(analysis.share(busy_ms))} busy"
        rest = f" of the time{missing}. {busy}{_by_nvidia_smi(analysis)}."
    share = percent(analysis.share(compute.ms))
    if compute.basis != "estimated":
        return Headline(f"{subject} computed {share} ", f"({compute.basis})", rest)
    doubt = f"(estimated: {share_range(analysis.window_ms, compute)})"
    return Headline(f"{subject} computed about {share} ", doubt, rest)


def _by_nvidia_smi(analysis: Analysis) -> str:
    if (seen := analysis.utilisation) is None:
        return ""
    when = f" in the {duration(seen.sampled_ms)} sampled" if seen.sampled_ms else ""
    return f", and nvidia-smi {percent(seen.share)}{when}, counting copies too"


def _bound_by_samples(analysis: Analysis) -> str:
    if (seen := analysis.utilisation) is None:
        return ""
    when = f" in the {duration(seen.sampled_ms)} sampled" if seen.sampled_ms else ""
    bound = ", so the card computed no more than that" if seen.is_sure else ""
    return f" nvidia-smi shows {percent(seen.share)} busy{when}, counting copies too{bound}."


def _slow_stage(run: RunResult) -> str | None:
    return run.call_time.headline if run.call_time else None


def _lock_time(analysis: Analysis) -> str:
    return _held_headline(analysis) + _bound_by_samples(analysis)


def _held_headline(analysis: Analysis) -> str:
    """All that a log can say if it cannot divide the time under the lock."""
    held, unknown = (analysis.share(analysis.causes[cause].ms) for cause in ("locked_work", "unattributed"))
    missing = f" Another {percent(unknown)} is unknown." if unknown >= 0.01 else ""
    if not held:
        return f"No proof is seen to hold the GPU.{missing}"
    doubt = "but the log cannot say how much of that was computing."
    if 1 - held - unknown < 0.001:
        return f"A proof held the GPU for {percent(held)} of the time, {doubt}{missing}"
    return (
        f"No proof held the GPU for at least {percent(1 - held - unknown)} of the time. One held it for "
        f"{percent(held)}, {doubt}{missing}"
    )


def losses(run: RunResult) -> str:
    """What follows the headline on the GPU's lost time."""
    is_untold = _slow_stage(run) and run.analysis.window_ms and run.analysis.work_cause == "locked_work"
    return " ".join(filter(None, [_lock_time(run.analysis) if is_untold else None, biggest_loss(run)]))


def biggest_loss(run: RunResult) -> str | None:
    """None where a greater finding lies under a lock whose time the log cannot divide."""
    causes = (f.cause for f in run.findings.found if f.cause)
    cause = next((cause for cause in causes if is_lost(cause) or cause == "locked_work"), None)
    if cause is None or cause == "locked_work":
        return None
    figure = run.analysis.causes[cause]
    about = "about " if figure.basis == "estimated" else ""
    label = run.analysis.vocabulary.causes[cause].label
    return f"Biggest loss: {label} ({about}{percent(run.analysis.share(figure.ms))})."


def lead(run: RunResult) -> list[str]:
    """The sentences that follow the headline: the biggest loss, and what to fix."""
    return list(filter(None, [losses(run), run.advice.verdict if run.advice else None]))


def share_range(window_ms: float, figure: TimeEstimate) -> str:
    low, high = (100 * ms / (window_ms or 1) for ms in (figure.low_ms, figure.high_ms))
    if round(low) == round(high):  # 4-4% would claim no doubt, and miss an estimate of 3.6%
        return f"{math.floor(low)}-{math.ceil(high)}%"
    return f"{low:.0f}-{high:.0f}%"


def cost(analysis: Analysis, finding: Finding) -> str | None:
    """What a finding loses, such as `about 6.7 s, 38%`."""
    if not finding.lost_ms:
        return None
    about = "about " if finding.basis == "estimated" else ""
    return f"{about}{duration(finding.lost_ms)}, {percent(analysis.share(finding.lost_ms))}"


def describe_run(analysis: Analysis) -> list[str]:
    """Short facts: build, size and pace."""
    setup = analysis.setup
    facts = [setup.title] if setup.title else []
    done = counted(len(analysis.calls), *analysis.vocabulary.call_noun)
    if not setup.has_log and analysis.device_work:
        done = counted(analysis.device_work.records, "kernel or copy", "kernels and copies")
    facts.append(f"{done} in {duration(analysis.elapsed_ms)}")
    facts += filter(None, [resolved_window(analysis)])
    if setup.workers_per_gpu:
        facts.append(f"{counted(setup.workers_per_gpu, 'worker')} a GPU")
    if analysis.seconds_per_proof:
        facts.append(
            f"{analysis.seconds_per_proof:.{1 if analysis.seconds_per_proof >= 10 else 2}f} s a proof"
        )
    return facts


def describe_host(facts: HostFacts | None) -> list[str]:
    if facts is None:
        return []
    cards = Counter[str]()
    for gpu in facts.gpus:
        memory = f" {gpu.memory_mib / 1024:.0f} GiB" if gpu.memory_mib else ""
        width = gpu.pcie_width_now or gpu.pcie_width
        link = f", PCIe {gpu.pcie_generation} x{width}" if gpu.pcie_generation and width else ""
        cards[f"{gpu.name or 'GPU'}{memory}{link}"] += 1
    described = [card if count == 1 else f"{count} x {card}" for card, count in cards.items()]
    described += [counted(facts.cpu_count, "CPU")] if facts.cpu_count else []
    return described + ([f"{facts.ram_gib:.0f} GiB RAM"] if facts.ram_gib else [])
