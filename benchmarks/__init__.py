"""rankcast beside its peers. `python -m benchmarks` prints the table; docs/performance.md gives the method."""
