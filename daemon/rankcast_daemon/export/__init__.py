"""Takes `events.jsonl` to the sinks: `supervisor` runs a `child` per sink, which `follow`s the file from a `cursor`."""
