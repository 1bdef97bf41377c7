"""Telling from its first bytes that a file is a trace or samples. This imports no heavy library."""

import re
from enum import Enum
from pathlib import Path

from gapscope.util.errors import GapscopeError
from gapscope.util.opener import opened, split_lines

RECORDING_MARK = "#gapscope-recording"
_TITLE_LINES = 12  # a prompt, a title, or what nsys prints before its table
_HEADER_CHARACTERS = 16 << 10
_EDGE, _END = r'(?:^|[,;\t])[\s"]*', r'[\s"]*(?:[,;\t]|$)'
ACTIVITY_HEADER = rf"(?i){_EDGE}(?:start|end)_us{_END}"
_START, _DURATION = rf"{_EDGE}Start ?\(\S+?\)", r'[,;\t][\s"]*Duration ?\(\S+?\)'
NSIGHT_HEADER = rf"(?i){_START}.*{_DURATION}|{_EDGE}Duration ?\(.*{_START}"
# Without a dash, which the command that printed the header would have.
QUERY_HEADER = (
    r'(?i)^(?:[^-]*[,;\t])?[\s"]*(?:utilization|power|enforced|clocks\w*|temperature|memory|pcie)\.[\w.]+'
    r'(?: \[\S+\])?[\s"]*(?:[,;\t][^-]*)?$'
)
DMON_HEADER = r"(?i)^\s*#\s*(?:(?:date|time)[\s,;]+)*gpu[\s,;]+[a-z]"
_BARE_QUERY = r"^(?:[^,]*, ){0,30}\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}, |^(?:[^,]*, ){1,30}\d+ %(?:,|$)"
# The members with which the profiler's JSON begins. Its list of devices can push the events far down.
_PYTORCH = r'(?s)\s*\{(?=.*"schemaVersion"\s*:).*"(?:deviceProperties|traceEvents)"\s*:\s*\['


class Form(Enum):
    """The value completes "FILE is ..."."""

    ACTIVITY = "a GPU activity file"
    RECORDING = "GPU activity from `gapscope record`"
    NSIGHT_SQLITE = "an SQLite file, as Nsight Systems exports"
    NSIGHT_CSV = "an Nsight Systems trace"
    NSIGHT_REPORT = "an Nsight Systems report"
    PYTORCH = "a PyTorch profiler trace"
    QUERY = "samples from `nvidia-smi --query-gpu`"
    DMON = "samples from `nvidia-smi dmon`"

    @property
    def is_samples(self) -> bool:
        return self in (Form.QUERY, Form.DMON)

    @property
    def flag(self) -> str:
        """The flag that takes such a file."""
        return "--samples" if self.is_samples else "--activity"

    @property
    def is_certain(self) -> bool:
        """Told by its first bytes, and not by a header that a log could hold too."""
        return self in (Form.RECORDING, Form.NSIGHT_SQLITE, Form.NSIGHT_REPORT, Form.PYTORCH)

    @property
    def refusal(self) -> str:
        """Completes "FILE is ...", where a log was expected."""
        if self is Form.PYTORCH:
            return (
                f"{self.value}, which gapscope does not read. Open it in Perfetto, or run the program under "
                "`gapscope record` or `nsys profile --trace=cuda`."
            )
        alone = "" if self.is_samples else ", or alone to `gapscope diagnose`"
        return f"{self.value}, not a log. Give it with {self.flag} beside the log{alone}."


_HEADERS = {
    Form.ACTIVITY: ACTIVITY_HEADER,
    Form.NSIGHT_CSV: NSIGHT_HEADER,
    Form.QUERY: f"{QUERY_HEADER}|{_BARE_QUERY}",
    Form.DMON: DMON_HEADER,
}


def recognise(path: Path) -> Form | None:
    """None for a log and for anything else, and for a pipe, which looking into would use up."""
    try:
        if not path.is_file():
            return None
        with opened(path, "") as file:
            return form_of(file.head, path)
    except (GapscopeError, OSError):
        return None


def form_of(head: str, path: Path) -> Form | None:
    if head.startswith("SQLite format 3"):
        return Form.NSIGHT_SQLITE
    if head.startswith("NVIDIA Tegra Profiler Report") or path.suffix in (".nsys-rep", ".qdrep"):
        return Form.NSIGHT_REPORT
    if re.match(_PYTORCH, head):
        return Form.PYTORCH
    lines = [line for line in split_lines(head[:_HEADER_CHARACTERS]) if line.strip()]
    if lines and lines[0].startswith(RECORDING_MARK):
        return Form.RECORDING
    for line in lines[:_TITLE_LINES]:
        for form, header in _HEADERS.items():
            if re.search(header, line):
                return form
    return None
