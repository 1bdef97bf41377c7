"""Run + evidence + window -> causes, gaps and figures. Nothing here knows a particular prover."""

from gapscope.analysis.result import Analysis, analyse

__all__ = ["Analysis", "analyse"]
