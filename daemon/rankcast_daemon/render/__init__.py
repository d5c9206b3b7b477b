"""Parcels into files, in worker processes. The collector imports only `pool`, and so needs no numpy."""
