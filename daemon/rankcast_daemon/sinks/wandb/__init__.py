"""The W&B sink: `sink` decides what to send, `values` converts it, `client` drives the SDK, `ledger` remembers."""
