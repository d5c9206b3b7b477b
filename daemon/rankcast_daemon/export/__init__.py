"""Takes `events.jsonl` to the sinks: `supervisor` runs a `process` for each, whose `feeder` moves a `cursor`."""
