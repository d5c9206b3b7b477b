"""The TensorBoard sink: `sink` decides what to write, `summaries` encodes it, and `event_files` stores it."""
