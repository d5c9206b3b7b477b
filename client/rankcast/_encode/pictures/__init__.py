"""Batches of pictures, checked and laid out as parcels."""
