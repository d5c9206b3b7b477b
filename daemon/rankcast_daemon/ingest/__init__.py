"""Offers into checked records and parcel files."""
