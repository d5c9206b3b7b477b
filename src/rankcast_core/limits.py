"""The stated limits. Input past one is refused before anything is allocated for it."""

RECORD_BYTES = 2 << 30
PICTURE_PIXELS = 256_000_000
KEY_CHARACTERS = 512
TEXT_BYTES = 16 << 20
NESTING = 32
INLINE_BYTES = 4 << 20
"""One `scalars` call or one config, packed."""
STEP = 2**63 - 1
WORLD_SIZE = 1 << 20
