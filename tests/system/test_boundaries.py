"""A kill on each side of every step that makes something durable. Each name dies once, when it is first reached."""

from tests.chaos import plan
from tests.chaos.audit import audit
from tests.chaos.job import Job
from tests.support.injection import fired, inject
from tests.support.jobs import cli, wait_for

TRAP = """
@wrap({name!r})
def _(original, *args, **options):
    applies = {when}
    if applies and "before" in {sides}:
        die_once("before {name}")
    result = original(*args, **options)
    if applies and "after" in {sides}:
        die_once("after {name}")
    return result
"""
TORN_APPEND = """
@wrap("append events")
def _(original, folder, events, known, *rest):
    written = original(folder, events, known, *rest)
    if known and len(events) > 2 and once("inside the append"):
        os.truncate(folder._run_dir / "events.jsonl", written.length - 30)
        die()
    return written
"""


class Traps:
    def __init__(self, source="", *names):
        self.source, self.names = source, set(names)

    def add(self, name, when="True", sides=("before", "after")):
        self.source += TRAP.format(name=name, when=when, sides=sides)
        self.names |= {f"{side} {name}" for side in sides}


def survive(tmp_path, traps):
    with Job(tmp_path, env=inject(tmp_path, traps.source)) as job:
        job.launch()
        wait_for(lambda: fired(tmp_path) == traps.names, 120)
        job.finish()
    assert audit(job)["records"] > 0


def test_kills_around_the_first_commit(tmp_path):
    traps = Traps()
    traps.add("load the inbox", sides=("after",))
    traps.add("fetch a parcel", sides=("after",))
    traps.add(
        "commit",
        "bool(args[1].changes.journal or args[1].changes.needs_snapshot)",
    )
    traps.add("end the transaction", "bool(args[1].events)", ("after",))
    traps.add("remove parcels", "bool(args[1])", ("before",))
    traps.add("answer offers", "any(item[1].log for item in args[0]._unanswered)")
    survive(tmp_path, traps)


def test_kills_around_the_second_commit(tmp_path):
    traps = Traps(TORN_APPEND, "inside the append")
    traps.add("stage a file", sides=("after",))
    traps.add("place a file", sides=("after",))
    traps.add("write run.json")
    traps.add("confirm events", "any('staged' in event for event in args[1])")
    traps.add("save a cursor", "args[2] == 'tensorboard'")
    survive(tmp_path, traps)


def test_kills_inside_a_log_call_and_while_the_daemon_leaves(tmp_path):
    late = "getattr(args[0], 'accepted', 0) > 20 and args[0].identity.rank"
    # System figures are published too, by a thread of their own.
    in_a_call = f"threading.current_thread() is threading.main_thread() and {late}"
    traps = Traps("import threading\n")
    traps.add("publish a record", f"{in_a_call} == 0", ("after",))
    traps.add("reserve room for a parcel", f"{in_a_call} == 1", ("after",))
    traps.add("write an overflow file", f"{in_a_call} == 2", ("after",))
    traps.add("take a receipt", f"{late} == 3", ("before",))
    traps.add("remove a ring")
    traps.add("close the inbox", "options['discard']", ("before",))
    env = inject(tmp_path, traps.source)
    with Job(tmp_path, env=env) as job:
        job.launch()
        wait_for(lambda: not job.alive())
        for _ in range(2):  # whoever delivers the rings may be killed at it, a drain too
            cli("drain", job.run_dir, env=env, check=False)
        job.finish()
    assert fired(tmp_path) == traps.names
    assert audit(job)["in_doubt"] >= plan.RANKS - 1
