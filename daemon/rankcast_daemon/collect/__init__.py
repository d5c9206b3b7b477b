"""The collector. A record goes `server`, `collector`, `run`, `intake`, `ledger` (with `groups`), `pool`, `delivery`.

`groups`, `launches` and `ledger` make the decisions, with no socket, file or clock. `inbox` makes them durable.
"""
