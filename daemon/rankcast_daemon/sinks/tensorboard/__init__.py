"""The TensorBoard sink: `sink` decides what to write, `summaries` encodes it, and `files` stores it."""
