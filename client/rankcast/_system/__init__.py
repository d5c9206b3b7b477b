"""Reading the figures of this process, its host and its GPUs, and the environment. None of it needs a stream."""
