"""What the readers of logs refuse, all far above real use. docs/input.md states the same figures."""

MIB = 1 << 20

MAX_LINE_BYTES = 16 * MIB
MAX_LINES = 1_000_000_000  # in one host's log; each takes two values of a 32-bit `seq`
MAX_FILES = 10_000
