"""One file per command. `cli` lists them."""
