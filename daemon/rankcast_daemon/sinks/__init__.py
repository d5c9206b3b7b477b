"""One file or folder for each sink, and `base`, which says what a sink is. This imports none of them."""
