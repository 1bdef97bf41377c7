"""What the readers refuse, all far above real use. docs/input.md states the same figures."""

MIB = 1 << 20
GIB = 1 << 30

MAX_LINE_BYTES = 16 * MIB
MAX_FILE_BYTES = 16 * GIB  # after decompression
MAX_LINES = 1_000_000_000  # in one host's log; each takes two values of a 32-bit `seq`
MAX_FILES = 10_000

# A compressed file may expand this far whatever its size. Beyond it, it may not pass the ratio.
# NUL bytes get more room, since copytruncate leaves holes that compress to nothing.
FREE_TEXT_BYTES = 256 * MIB
FREE_HOLE_BYTES = GIB
MAX_RATIO = 250
