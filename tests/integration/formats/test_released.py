"""The released commit's client and daemon, each against today's other half."""

import numpy as np
import pytest

import rankcast
from rankcast_core.spool.folders import Spool
from tests.support import jobs
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool, crash, manifest, steps


def curve(run_dir, key):
    return [(point.step, point.value, point.ranks) for point in rankcast.read(run_dir).scalars(key)]


def test_a_released_rank_and_a_new_one_share_a_new_daemon(train, tmp_path, released):
    with jobs.daemon(tmp_path / "root") as daemon:
        options = {"address": daemon.address, "world_size": 2}
        old, new = train("job", rank=0, env=released, **options), train("job", rank=1, **options)
        assert not old("'rankcast._api' in sys.modules") and new("'rankcast._api' in sys.modules")
        old("scalars(0, 3), pictures(0, 1, ranks='all'), run.update_config({'lr': 1})")
        new("scalars(0, 3, offset=2), pictures(0, 1, ranks='all')")
        assert old.close()["pending"] == new.close()["pending"] == 0
    history = rankcast.read(tmp_path / "root/job")
    assert curve(tmp_path / "root/job", "loss") == [(step, step + 1, 2) for step in range(3)]
    assert (history.media("view")[0].ranks, history.config) == (2, {"lr": 1})


def test_what_a_released_job_left_is_drained_and_resumed(train, run_dir, released):
    ranks = [train(rank=rank, world_size=2, env=released, sinks=["tensorboard"]) for rank in range(2)]
    for rank in ranks:
        rank("scalars(0, 5)")
    ranks[0]("scalars(5, 10), pictures(0, 1, ranks='all')")  # these wait in the inbox for rank 1
    jobs.wait_for(
        lambda: (report := jobs.status(run_dir)) and report["runs"] and report["runs"][0]["counts"]["accepted"] == 16
    )
    crash(run_dir, ranks, "scalars(10, 12)")
    jobs.cli("drain")
    assert curve(run_dir, "loss") == [(step, step, 1 if 5 <= step < 10 else 2) for step in range(12)]
    assert steps(run_dir, "view") == [0]
    with rankcast.init(run_dir, resume_step=8) as run:
        run.scalar("loss", 80.0, 8)
    assert Reader(run_dir).scalars("loss") == [*((step, step) for step in range(8)), (8, 80)]
    await_empty_spool()


def test_a_new_rank_loses_nothing_silently_to_a_released_daemon(tmp_path, released, capsys):
    with jobs.daemon(tmp_path / "root", env=released) as daemon:
        with jobs.stopped(daemon.pid):
            run = rankcast.init("job", address=daemon.address, sinks=["files"])
            assert run.scalar("early", 1.0, 0, reduce="last")
        assert run.scalar("loss", 0.5, 0) and run.images("view", np.zeros((4, 4)), 0)
        assert run.flush().pending == 0
        with pytest.warns(UserWarning, match="'later'.*upgrade rankcast"):
            assert not run.scalar("later", 1.0, 0, reduce="last")
        assert run.close().pending == 0
    assert "upgrade rankcast" in capsys.readouterr().err
    assert rankcast.read(tmp_path / "root/job").keys() == ["loss", "view"]
    counts = manifest(tmp_path / "root/job")["counts"]
    assert (counts["failed"], counts["rejected"]) == (1, 1)


def test_a_released_daemon_draws_no_picture_whose_options_it_lacks(tmp_path, released, capsys):
    image = np.zeros((4, 4))
    newer = [{"mean": 0.5}, {"origin": "lower"}, {"box_units": "relative"}, {"keypoints": [[1, 1]]}]
    newer += [{"target_boxes": [[0, 0, 2, 2]]}, {"boxes": [[0, 0, 2, 2]], "class_names": ["a"]}]
    with jobs.daemon(tmp_path / "root", env=released) as daemon:
        with jobs.stopped(daemon.pid):
            run = rankcast.init("job", address=daemon.address, sinks=["files"])
            assert run.images("early", image, 0, origin="lower")
        assert run.images("view", image, 0, origin="upper", box_format="xyxy", boxes=[[0, 0, 2, 2]])
        assert run.segmentation("masks", image, 0, target=image.astype(int), class_names=["a"])
        assert run.flush().pending == 0
        for options in newer:
            with pytest.warns(UserWarning, match=f"too old for {list(options)[-1]}; upgrade rankcast"):
                assert not run.images(list(options)[-1], image, 0, **options)
        with pytest.warns(UserWarning, match="too old for volumes"):
            assert not run.images("volume", image[None], 0, layout="DHW")
        assert run.close().pending == 0
    assert "upgrade rankcast" in capsys.readouterr().err
    assert rankcast.read(tmp_path / "root/job").keys() == ["masks", "view"]
    counts = manifest(tmp_path / "root/job")["counts"]
    assert (counts["failed"], counts["rejected"]) == (1, 7)


def test_a_released_drain_leaves_a_ring_with_newer_records_for_a_new_one(train, run_dir, released):
    trainer = train()
    crash(run_dir, [trainer], "[run.scalar('x', value, 0, reduce='last') for value in (1.0, 2.0)]")
    assert "upgrade rankcast" in jobs.cli("drain", env=released, check=False).stderr
    assert Spool.find().rings()
    jobs.cli("drain")
    assert curve(run_dir, "x") == [(0, 2.0, 1)]
