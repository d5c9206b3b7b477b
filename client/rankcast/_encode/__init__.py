"""A user's value, checked and laid out as a record. No I/O."""
