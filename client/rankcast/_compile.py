"""Keeping `torch.compile` out of log calls, without importing torch."""

from __future__ import annotations


def keep_out_of_graphs(calls: type) -> None:
    pass
