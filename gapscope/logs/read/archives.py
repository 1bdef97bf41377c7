"""Whether a file's first bytes are those of an archive."""

from gapscope.util.unpacking import is_compressed as member_reader

__all__ = ["member_reader"]
