"""A kill on each side of every step that makes something durable. Each name dies once, when it is first reached."""

from tests.chaos import plan
from tests.chaos.audit import audit
from tests.chaos.job import Job
from tests.faults.injection import fired, inject
from tests.support.jobs import cli, wait_for

COLLECT = "rankcast_daemon.collect"
TRAP = """
@wrap({target!r})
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
@wrap("rankcast_daemon.collect.folder:Folder.append")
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

    def add(self, name, target, when="True", sides=("before", "after")):
        self.source += TRAP.format(name=name, target=target, when=when, sides=sides)
        self.names |= {f"{side} {name}" for side in sides}


def survive(tmp_path, traps):
    with Job(tmp_path, env=inject(tmp_path, traps.source)) as job:
        job.launch()
        wait_for(lambda: fired(tmp_path) == traps.names, 120)
        job.finish()
    assert audit(job)["records"] > 0


def test_kills_around_the_first_commit(tmp_path):
    traps = Traps()
    traps.add("a new inbox", f"{COLLECT}.inbox:Inbox.load", sides=("after",))
    traps.add("a parcel's copy", f"{COLLECT}.transfer:Transfer.fetch", sides=("after",))
    traps.add(
        "the commit", f"{COLLECT}.inbox:Inbox.commit", "bool(args[1].changes.journal or args[1].changes.needs_snapshot)"
    )
    traps.add("the transaction's end", f"{COLLECT}.inbox:Inbox._store_members", "bool(args[1].events)", ("after",))
    traps.add("deleting parcels", f"{COLLECT}.inbox:Inbox.remove_files", "bool(args[1])", ("before",))
    traps.add("the ack", f"{COLLECT}.run:Run._answer", "any(item[1].log for item in args[0]._unanswered)")
    survive(tmp_path, traps)


def test_kills_around_the_second_commit(tmp_path):
    traps = Traps(TORN_APPEND, "inside the append")
    traps.add("staging a picture", f"{COLLECT}.worker:_stage", sides=("after",))
    traps.add("placing a picture", f"{COLLECT}.folder:Folder._place", sides=("after",))
    traps.add("run.json", f"{COLLECT}.folder:Folder.write_manifest")
    traps.add("the confirmation", f"{COLLECT}.inbox:Inbox.confirm", "any('staged' in event for event in args[1])")
    traps.add("the cursor", "rankcast_daemon.export.cursor:Cursor.save", "args[2] == 'tensorboard'")
    survive(tmp_path, traps)


def test_kills_inside_a_log_call_and_while_the_daemon_leaves(tmp_path):
    late = "getattr(args[0], 'accepted', 0) > 20 and args[0].identity.rank"
    traps = Traps()
    traps.add("publishing", "rankcast_core.ringwriter:RingWriter.append", f"{late} == 0", ("after",))
    traps.add("a copy", "rankcast_core.ringwriter:RingWriter._reserve", f"{late} == 1", ("after",))
    traps.add("an overflow file", "rankcast_core.ringwriter:RingWriter._spill", f"{late} == 2", ("after",))
    traps.add("taking an ack", "rankcast_core.ringwriter:RingWriter.acknowledge", f"{late} == 3", ("before",))
    traps.add("removing a dead ring", "rankcast_core.ring:Ring.remove")
    traps.add("discarding the inbox", f"{COLLECT}.inbox:Inbox.close", "options['discard']", ("before",))
    env = inject(tmp_path, traps.source)
    with Job(tmp_path, env=env) as job:
        job.launch()
        wait_for(lambda: not job.alive())
        for _ in range(2):  # whoever delivers the rings may be killed at it, a drain too
            cli("drain", job.run_dir, env=env, check=False)
        job.finish()
    assert fired(tmp_path) == traps.names
    assert audit(job)["in_doubt"] >= plan.RANKS - 1
