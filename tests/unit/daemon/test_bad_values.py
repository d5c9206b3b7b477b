"""Alerts for values that are not finite, and for spikes."""

import math
from math import inf, nan

import pytest

from rankcast_core.schema import signs
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.store.inbox import Inbox
from tests.support.simulation import Simulation


def spreading(culprits, first, bad=nan, until=inf):
    """As under DDP: the gradients are shared at once, and every rank's loss follows a step later."""

    def values(rank, step):
        is_spoiled = first < step < until
        loss = bad if is_spoiled or (step == first and rank in culprits) else 1 + rank / 100
        return {"grad_norm": nan if is_spoiled or step == first else 2.0, "train/loss": loss, "lr": 0.1}

    return values


@pytest.mark.parametrize(("world_size", "culprits"), [(1, [0]), (2, [0]), (4, [1, 3]), (1024, [612])])
@pytest.mark.parametrize("bad", [nan, -inf])
def test_the_first_rank_with_a_bad_loss_is_named_once(world_size, culprits, bad):
    job = Simulation(world_size).train(steps=25, values=spreading(culprits, 7, bad)).finish()
    (alert,) = job.alerts
    assert (alert.kind, alert.level, alert.ranks, alert.step, alert.key) == (
        "nonfinite",
        "error",
        culprits,
        7,
        "train/loss",
    )
    assert job.accused == set(culprits) and not alert.resolved and len(alert.detail.splitlines()) < 20


@pytest.mark.parametrize(
    "values",
    [
        spreading(range(4), 7),
        lambda rank, step: {"loss": nan if step >= 7 else 1.0} if rank == 0 else {},
        lambda rank, step: {"grad_norm": nan if step >= 7 else 1.0, "loss": nan if step > 7 else 1.0},
    ],
    ids=["all at once", "only one logs", "it begins in the shared gradients"],
)
def test_nobody_is_named_when_the_values_single_out_nobody(values):
    job = Simulation(4).train(steps=60, values=values).finish()
    assert [(alert.level, alert.step) for alert in job.alerts] == [("error", 7)] and not job.accused


def test_the_alert_does_not_wait_for_a_rank_whose_value_never_comes():
    job = Simulation(3).train(steps=5)
    job.silent.add(2)
    job.log(0, 5, {"loss": 1.0}), job.log(1, 5, {"loss": nan})
    assert job.wait(1.5).verdicts == [("nonfinite", "error", [1])]


def test_a_culprit_whose_records_come_late_is_named_then_and_nobody_before():
    job = Simulation(3).train(steps=5, values=spreading([2], 7))
    job.silent.add(2)
    assert job.train(steps=30, values=spreading([2], 7)).verdicts == [("nonfinite", "error", [])]
    job.silent.clear()
    assert [(alert.ranks, alert.step) for alert in job.wait(1).alerts] == [([2], 7)]


def test_an_empty_shard_and_a_sharded_norm_accuse_nobody():
    job = Simulation(2).train(steps=3)
    job.log(0, 3, {"val/loss": nan}, "mean", 0), job.log(1, 3, {"val/loss": 1.0}, "mean", 8)
    assert not job.wait(3).alerts
    job.log(0, 3, {"weight_norm": nan}, "rms"), job.log(1, 3, {"weight_norm": 1.0}, "rms")
    assert job.wait(3).verdicts == [("nonfinite", "error", [])]


def test_a_curve_for_each_rank_names_the_rank():
    def values(rank, step):
        return {f"loss/rank_{rank}": spreading([2], 7)(rank, step)["train/loss"]}

    job = Simulation(4).train(steps=40, values=values).finish()
    assert [(alert.ranks, alert.step) for alert in job.alerts] == [([2], 7)]


def test_a_job_that_recovers_is_resolved_and_a_new_culprit_is_a_new_alert():
    def values(rank, step):
        return {"loss": nan if (rank, step) in ((1, 10), (1, 50), (2, 90)) else 1.0}

    job = Simulation(3).train(steps=130, values=values)
    assert [(alert.ranks, alert.step, alert.resolved) for alert in job.alerts] == [([1], 10, True), ([2], 90, True)]


def test_a_loss_scalers_overflows_give_one_note_and_do_not_hide_a_real_fault():
    def values(rank, step):
        norm = inf if step < 6 or step % 50 == 0 else 1.0
        return spreading([1], 201)(rank, step) | ({"grad_norm": norm} if step < 201 else {})

    job = Simulation(2).train(steps=199, values=values)
    assert [(alert.level, alert.resolved) for alert in job.alerts] == [("info", True)]
    assert job.train(steps=40, values=values).verdicts[1:] == [("nonfinite", "error", [1])]


def test_gradients_that_stay_infinite_are_an_error_even_with_no_loss():
    job = Simulation(2).train(steps=80, values=lambda _, step: {"grad_norm": inf if step >= 10 else 1.0})
    assert [(alert.level, alert.step) for alert in job.alerts] == [("error", 10)]


def test_a_figure_that_is_always_nan_does_not_hide_the_loss():
    job = Simulation(3).train(steps=150, values=lambda *at: spreading([2], 100)(*at) | {"precision": nan})
    assert [(alert.key, alert.ranks) for alert in job.alerts] == [("precision", []), ("train/loss", [2])]


@pytest.mark.parametrize("culprits", [[2], range(3)])
@pytest.mark.parametrize("side", [lambda step: {"best_val_loss": inf}, lambda step: {} if step else {"val/loss": nan}])
def test_another_loss_that_is_not_finite_does_not_hide_the_training_loss(side, culprits):
    job = Simulation(3).train(steps=150, values=lambda rank, step: spreading(culprits, 100)(rank, step) | side(step))
    assert [(it.step, it.ranks) for it in job.alerts[1:]] == [(100, [2] if culprits == [2] else [])]


def test_a_nan_that_passed_a_moment_ago_does_not_hide_the_fatal_one():
    def values(rank, step):
        return {"loss": nan if (rank, step) == (2, 100) else spreading([1], 120)(rank, step)["train/loss"]}

    job = Simulation(3).train(steps=2000, values=values, pace=0.002)
    assert [(it.ranks, it.step, it.resolved) for it in job.alerts] == [([2], 100, True), ([1], 120, False)]


def test_a_case_survives_a_daemon_that_is_killed_before_its_verdict(tmp_path):
    job = Simulation(3).train(steps=6)
    for rank in range(3):
        job.log(rank, 6, {"loss": nan if rank == 1 else 1.0})
        job.offer(rank)
        job.state.touch(job.stream(rank))
    job.state.changes.needs_snapshot = True
    for _ in range(2):  # The second kill comes after the alert, which is not raised again.
        inbox = Inbox(tmp_path)
        inbox.commit(job.state)
        job.state = RunState(Notices("run"))
        inbox.load(job.state, job.now)
        inbox.close(discard=False)
        job.step = 7
        job.train(steps=20, values=lambda *_: {"loss": nan})
        job.state.touch(job.stream(0))
        assert [(alert.ranks, alert.step) for alert in job.versions] == [([1], 6)]


def falling(job, noise, scale=lambda rank, step: 1):
    def values(rank, step):
        return {"loss": (0.1 + 2 * math.exp(-step / 80)) * job.dice.lognormvariate(0, noise) * scale(rank, step)}

    return values


@pytest.mark.parametrize(
    ("world_size", "culprits", "named"),
    [(1, [0], [0]), (2, [1], [1]), (4, [0, 3], [0, 3]), (4, range(4), []), (1024, [612], [612])],
)
def test_a_spike_names_the_ranks_that_carry_it(world_size, culprits, named):
    job = Simulation(world_size)
    after = {41: 6, 42: 4}  # the bad update reaches every rank
    job.train(
        steps=70, values=falling(job, 0.1, lambda r, step: 20 if step == 40 and r in culprits else after.get(step, 1))
    )
    assert [(it.kind, it.ranks, it.step, it.resolved) for it in job.alerts] == [("spike", named, 40, True)]


def test_a_spike_that_leads_to_nan_comes_first():
    job = Simulation(3)
    job.train(
        steps=80, values=falling(job, 0.1, lambda r, step: nan if step > 42 else 1e4 if (r, step) == (1, 40) else 1)
    )
    assert job.verdicts == [("spike", "warning", [1]), ("nonfinite", "error", [])]


def test_a_rank_with_larger_values_is_not_blamed_for_everyones_spike():
    job = Simulation(3)
    job.train(steps=80, values=falling(job, 0.05, lambda rank, step: (1 + 20 * rank**3) * (12 if step == 50 else 1)))
    assert job.verdicts == [("spike", "warning", [])]


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("noise", [0.02, 0.3, 1.0])
def test_a_noisy_falling_loss_and_other_healthy_curves_raise_nothing(seed, noise):
    job = Simulation(1 + seed, seed)
    loss = falling(job, noise, lambda _, step: 1 + 4 * math.exp(-(step % 400) / 20))

    def values(rank, step):
        curves = {"lr": 1 - step % 400 / 400, "tokens": step**3, "loss_scale": 2.0 ** (step // 50)}
        curves |= {"policy_loss": job.dice.gauss(0, 1), "grad_norm": job.dice.expovariate(1)}
        return loss(rank, step) | curves

    assert not job.train(steps=1000, values=values, pace=0.01).finish().alerts


@pytest.mark.parametrize(
    ("key", "role"),
    [
        *((key, signs.LOSS) for key in ("loss", "train/loss", "Loss/train", "val_loss_step", "losses/kl", "nll")),
        *((key, signs.GRADIENT) for key in ("grad_norm", "train/gnorm", "grad_2.0_norm_total", "gradients/fc")),
        *((key, signs.LEARNING_RATE) for key in ("lr", "lr-Adam", "train/learning_rate")),
        *((key, None) for key in ("loss_scale", "loss_weight", "glossary", "grade", "accuracy", "tokens")),
    ],
)
def test_a_keys_name_says_what_it_is(key, role):
    assert signs.role(key) == role
