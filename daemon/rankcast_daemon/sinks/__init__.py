"""One file per sink. Importing this package imports none of them."""
