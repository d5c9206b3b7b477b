"""The W&B sink: `sink` decides what to send and `launch_options` where, `values` converts it, `sdk` sends it."""
