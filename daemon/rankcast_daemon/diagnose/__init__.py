"""The rules that say which rank went wrong. They do no I/O, and every time is given to them, on the daemon's clock."""
