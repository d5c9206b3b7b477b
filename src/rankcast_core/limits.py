"""The stated limits. Input past one is refused before anything is allocated for it."""

RECORD_BYTES = 2 << 30
PICTURE_PIXELS = 256_000_000
KEY_CHARACTERS = 512
TEXT_BYTES = 16 << 20
COMMAND_CHARACTERS = 16_000
UNTHINNED_RANKS = 32
"""A launch writes the system figures of about this many ranks in each interval. A larger one writes less often."""
NESTING = 32
INLINE_BYTES = 4 << 20
"""One `scalars` call or one config, packed."""
STEP = 2**63 - 1
WEBHOOK_POSTS = 10
"""Of one kind and level in one run, within `TIMEOUTS.webhook_burst`."""
WORLD_SIZE = 1 << 20
ALERT_CHARACTERS = 1000
ALERTS = 1000
"""Of the user's own, in one launch."""
ABOUT_ENTRIES = 20_000
"""Names given to `update_summary` and rules given to `define_metric`, in one launch."""
SCALARS_IN_A_CALL = 1 << 16
KEYS = 250_000
"""Distinct keys in one launch."""
PINNED_BYTES = 256 << 20
"""For records on their way from a GPU, unless `buffer_bytes` is more."""
STAGED_CALLS = 1 << 14
KEPT_BYTES = 1 << 30
"""That `keep` holds in one process."""
KEPT_ITEMS = 1 << 16
KEPT_CAUSES = 8
"""For which one rank stores batches, of each kind of trouble. One key may give half of them."""
KEPT_RANKS = 8
"""Whose batches are stored for one kind of trouble at one step."""
KEPT_LAUNCH_CAUSES, KEPT_LAUNCH_BYTES = 64, 4 << 30
"""Over all ranks, for each kind of trouble."""
RANK_VALUE_BYTES = 1 << 30
"""Of every rank's values in one launch, before steps are thinned."""
