"""Pixels into bytes."""
