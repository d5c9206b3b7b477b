"""Everything that the collector writes to disk."""
