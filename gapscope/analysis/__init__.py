"""calls -> spans -> causes."""

from gapscope.analysis.result import Analysis, Evidence, analyse

__all__ = ["Analysis", "Evidence", "analyse"]
