"""Launches of a wandb script, whose ranks need not call `init` and may count their own steps."""

import math

from rankcast_core.protocol import wire
from rankcast_core.protocol.records import Identity
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.store.inbox import Inbox
from tests.support.simulation import CUT_OFF, REDUCE, Simulation
from tests.unit.daemon import test_aggregate


class Job(test_aggregate.Job):
    def join(self, rank):
        name = f"{rank:032x}"
        identity = Identity(name, name, "run", None, rank, self.world_size, None, 1.0, 600.0, {}, "", pid=1 + rank)
        self.state.join(identity._replace(join_window=3, diagnose=True), 0, self.now, is_orphan=False)

    def count(self, rank, step, value):
        self.log(rank, step, {"loss": value}, "last", ranks=[rank])


def test_a_rank_that_never_calls_init_holds_up_neither_a_point_nor_the_end():
    job = Job(4, joined=[2])
    job.wait(4)
    job.log(2, 0, {"loss": 1.0}, "last")
    job.log(2, 1, {"loss": 2.0}, "last")
    job.wait(0)
    assert job.points("loss") == [(0, 1, 1)]
    job.stream(2).state = wire.CLOSED
    job.state.latest.update_status(job.stream(2))
    job.wait(0)
    assert job.events[-1]["kind"] == "end" and job.events[-1]["outcome"] == "finished"


def test_whichever_count_runs_ahead_the_curve_is_the_lowest_ranks():
    for pace in ({1: 1, 2: 3}, {1: 3, 2: 1}):
        job = Job(4, joined=[2, 1])
        for call in range(20):
            for rank in (2, 1):
                job.count(rank, call * pace[rank], 100.0 * rank + call)
                job.picture(rank, call * pace[rank], f"{rank}-{call}", [rank])
                job.wait(0.5)
        assert len(job.points("loss")) > 15  # the other's count is not waited for
        job.wait(3)
        job.render()
        assert job.points("loss") == [(call * pace[1], 100 + call, 1) for call in range(20)]
        assert job.points("im", "value") == [([f"1-{call}"],) for call in range(20)]
        assert job.state.is_empty and job.state.latest.counts["late"] == job.state.files.bytes == 0


def test_a_higher_ranks_nan_is_named_although_the_curve_leaves_it_out():
    job = Job(2)
    for step in range(6):
        job.count(0, step, 1.0)
        job.count(1, step, math.nan if step >= 3 else 1.0)
        job.wait(1)
    job.wait(3)
    assert job.points("loss", "value") == [(1,)] * 6
    assert [(it["kind"], it["ranks"], it["step"]) for it in job.state.latest.alerts] == [("nonfinite", [1], 3)]


def test_a_new_daemon_goes_on_with_the_same_curve(tmp_path):
    job, inbox = Job(2), Inbox(tmp_path)
    for step in range(12):
        job.count(1, 2 * step, -1.0)
        job.count(0, step, float(step))
        job.wait(1.5)
        inbox.commit(job.state)
        if step % 4 == 3:
            inbox.close(discard=False)
            inbox, job.state = Inbox(tmp_path), RunState(Notices("run"))
            inbox.load(job.state, job.now)
    job.wait(5)
    inbox.close(discard=False)
    assert job.points("loss") == [(step, step, 1) for step in range(12)]


def test_a_lone_rank_is_not_blamed_for_the_others_nor_they_for_their_absence():
    job = Simulation(4, joined=[0])
    job.state.latest.diagnosis.evidence.are_ranks_optional = True
    job.train(20).stay(60, lambda _: REDUCE).end(0, CUT_OFF)
    job.finish()
    assert job.versions and not job.accused
    assert not any("never called init" in alert.message for alert in job.versions)
