"""The server of `rankcast view`. It gives the page in `sinks/gallery/assets` the data of every run under a folder."""
