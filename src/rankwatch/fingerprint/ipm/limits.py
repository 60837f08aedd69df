"""Bounds on the time and memory that one file can take. All are far above what IPM writes."""

MIB = 1 << 20

MAX_TEXT_BYTES = 8 << 30  # after decompression
MAX_EXPANSION = 500  # real logs shrink 5 to 50 times, and a bomb about 1,000 times
EXPANSION_GRACE_BYTES = 32 * MIB
MAX_LINE_BYTES = 64 * MIB
MAX_TASK_BYTES = 8 * MIB  # without its hash
MAX_REGION_DEPTH = 64
MAX_RANKS = 1 << 24
MAX_CALL_NAMES = 2048
MAX_DAMAGED_TASKS = 10_000
MAX_BANNERS = 10_000
MAX_BANNER_LINES = 1000
MAX_NAME_CHARACTERS = 255
