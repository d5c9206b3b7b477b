"""The run folder's public format."""
