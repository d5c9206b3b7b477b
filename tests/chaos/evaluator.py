"""A second live launch: one process that logs a key of its own beside the job, until its input ends."""

import itertools
import select
import sys

import rankcast

if __name__ == "__main__":
    with rankcast.init(sys.argv[1], buffer_bytes=4096, strict=True) as run:
        for step in itertools.count():
            assert run.scalar("val", float(step), step)
            if step == 0:
                assert run.flush().pending == 0
            if select.select([sys.stdin], [], [], 0.3)[0]:
                break
        assert run.scalar("val", float(step + 1), step + 1)
        run.close(timeout=150)
    with open(sys.argv[2], "w") as journal:
        journal.write(str(step + 2))
