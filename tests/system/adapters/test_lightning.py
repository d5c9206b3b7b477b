import gc
import signal
import wave
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

pytest.importorskip("lightning")

import lightning.pytorch as pl
import pytorch_lightning
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import rankcast
from rankcast.lightning import ImageLogger, RankcastLogger
from tests.support import wandb_log
from tests.support.jobs import run_script
from tests.support.tensorboard import Reader
from tests.system.adapters import lit
from tests.system.adapters.reading import curve, have_same_weights, launches, pixels, steps

pytestmark = pytest.mark.filterwarnings("ignore", "default:rankcast")


def trainer(package=pl, **options):
    return package.Trainer(**lit.QUIET | {"enable_checkpointing": False} | options)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Two epochs of 2 steps, with accumulation of 4, bf16 and 10 validation batches; then a test."""
    folder = tmp_path_factory.mktemp("fit")
    options = {"max_epochs": 2, "accumulate_grad_batches": 4, "precision": "bf16-mixed"}
    plain = lit.Model()
    trainer(logger=False, **options).fit(plain, lit.loader(8), lit.loader(10))
    logger = RankcastLogger(folder, sinks={"tensorboard": {}, "wandb": {"mode": "offline"}}, config={"own": 1})
    pictures = ImageLogger(2, log_images_kwargs={"shade": 0.2}, value_range=(-1, 1))
    fitting = trainer(logger=logger, callbacks=[pictures], enable_checkpointing=True, **options)
    model = lit.Model()
    fitting.fit(model, lit.loader(8), lit.loader(10))
    after_fit = curve(folder, "loss")
    fitting.test(model, lit.loader(1), verbose=False)

    Image.new("RGB", (8, 8), (255, 0, 0)).save(folder / "red.png")
    logger.log_image("mixed", [str(folder / "red.png"), torch.ones(3, 8, 8)], padding=0)
    logger.log_image("captioned", [torch.ones(3, 8, 8)], step=1, caption=["white"])
    mask = {"mask_data": np.eye(8, dtype=int), "class_labels": {1: "diagonal"}}
    logger.log_image("masked", [torch.ones(3, 8, 8)], masks=[{"predictions": mask, "ground_truth": mask}])
    tensor = torch.ones(2, 3, 8, 8)
    logger.log_image("passing", tensor)
    held = weakref.ref(tensor)
    del tensor
    gc.collect()
    logger.experiment.close()
    history = rankcast.read(folder)
    return SimpleNamespace(**locals())


def test_metrics_reach_every_sink_by_the_end_of_fit(fitted):
    expected = list(enumerate(fitted.model.losses[3::4]))
    assert len(expected) == 4
    assert fitted.after_fit == expected
    assert Reader(fitted.folder).scalars("loss") == expected
    assert wandb_log.log(fitted.folder).series("loss") == expected
    assert curve(fitted.folder, "val_mark") == [(1, 1), (3, 1)]


def test_hyperparameters_reach_every_sink(fitted):
    for config in fitted.history.config, Reader(fitted.folder).hparams(), wandb_log.log(fitted.folder).config:
        assert (config["mark"], config["own"]) == (1, 1)


def test_a_test_after_fit_is_the_same_launch(fitted):
    assert curve(fitted.folder, "test_mark") == [(4, 1)]
    assert [launch["resume_step"] for launch in launches(fitted.folder)] == [None]


def test_the_run_is_the_experiment_and_holds_the_checkpoints(fitted):
    assert isinstance(fitted.logger.experiment, rankcast.Run)
    assert fitted.logger.experiment.dir == fitted.folder
    assert [file.name for file in (fitted.folder / "checkpoints").iterdir()] == ["epoch=1-step=4.ckpt"]


def test_images_are_sampled_once_per_split_and_step(fitted):
    assert len(fitted.model.samplings) == 5
    assert sorted(str(file.relative_to(fitted.folder)) for file in fitted.folder.glob("image_log/*/flat*")) == [
        "image_log/train/flat_step-000000_e-000000_b-000000.png",
        "image_log/train/flat_step-000002_e-000000_b-000007.png",
        "image_log/train/flat_step-000004_e-000001_b-000007.png",
        "image_log/val/flat_step-000002_e-000000_b-000000.png",
        "image_log/val/flat_step-000004_e-000001_b-000000.png",
    ]


def test_a_grid_is_four_across_in_its_range_in_every_sink(fitted):
    path = fitted.history.media("val/flat")[0].path
    assert pixels(path).shape == (12, 42, 3)
    assert (pixels(path)[2:10, 2:10] == 153).all()
    assert Reader(fitted.folder).images("val/flat")[0] == (2, path.read_bytes())
    assert wandb_log.log(fitted.folder).media("val/flat")[0] == (2, path.read_bytes())


def test_logging_leaves_training_as_it_was(fitted):
    assert have_same_weights(fitted.model, fitted.plain)
    assert set(fitted.model.samplings) == {(False, False)}
    assert (fitted.model.net.training, fitted.model.frozen.training) == (True, False)
    assert not any(parameter.requires_grad for parameter in fitted.model.frozen.parameters())
    assert fitted.held() is None


def test_log_image_takes_what_the_wandb_logger_takes(fitted):
    (mixed,) = fitted.history.media("mixed")
    assert (mixed.step, pixels(mixed.path)[0, ::8].tolist()) == (4, [[255, 0, 0], [255, 255, 255]])
    assert pixels(fitted.history.media("captioned")[0].path).shape[0] > 8
    assert [item.kind for item in fitted.history.media("masked")] == ["segmentation"]


@pytest.mark.parametrize(
    ("kind", "saving", "name", "kept"),
    [
        (lit.Model, {"every_n_train_steps": 3}, "step=3", 3),
        (lit.Model, {"save_on_train_epoch_end": True}, "step=3", 3),
        (lit.TwoOptimisers, {"save_on_train_epoch_end": False}, "step=6", 3),
    ],
)
def test_a_resume_gives_one_curve_and_keeps_the_checkpoints_pictures(tmp_path, kind, saving, name, kept):
    class Early(pl.Callback):
        def on_fit_start(self, trainer, module):
            trainer.logger.experiment.update_config({"began": module.mark})

    logger = RankcastLogger(tmp_path)
    for mark, path in (1.0, None), (2.0, tmp_path / "checkpoints" / f"{name}.ckpt"):
        callbacks = [ImageLogger(1), Early(), ModelCheckpoint(filename="{step}", save_top_k=-1, **saving)]
        options = {"enable_checkpointing": True, "enable_autolog_hparams": False}
        fitting = trainer(logger=logger, callbacks=callbacks, max_epochs=2, **options)
        fitting.fit(kind(mark), lit.loader(3), lit.loader(1), ckpt_path=path)
    logger.experiment.close()
    history = rankcast.read(tmp_path)
    assert curve(tmp_path, "mark") == [(step, 1 if step < kept else 2) for step in range(6)]
    assert Reader(tmp_path).scalars("mark") == curve(tmp_path, "mark")
    assert steps(history.media("train/flat")) == [1, 2, 3, 4, 5, 6]
    assert steps(history.media("val/flat")) == [3, 6]
    assert [launch["resume_step"] for launch in launches(tmp_path)] == [None, kept]
    assert history.config["began"] == 2


def test_the_other_package_with_a_ramp_and_two_image_loggers(tmp_path):
    class Broken(ImageLogger):
        def __init__(self):
            super().__init__(1, log_images_kwargs={"unknown": 1})

    logger, model = RankcastLogger(tmp_path, sinks=["files"]), lit.OldModel()
    callbacks = [ImageLogger(8, ramp=True), Broken(), Broken()]
    with pytest.warns(UserWarning, match="'image_log/train' was not logged.*unknown"):
        trainer(pytorch_lightning, logger=logger, callbacks=callbacks, max_epochs=1, precision="bf16-true").fit(
            model, lit.loader(9)
        )
    assert logger.experiment.close().rejected == 18
    assert curve(tmp_path, "loss") == list(enumerate(model.losses))
    assert steps(rankcast.read(tmp_path).media("train/sample")) == [1, 2, 4, 8]


def test_with_another_logger_images_get_a_run_in_the_root_folder(tmp_path):
    options = {"callbacks": ImageLogger(2), "default_root_dir": tmp_path, "max_epochs": 1}
    trainer(logger=CSVLogger(tmp_path), **options).fit(lit.Model(), lit.loader(2))
    (item,) = rankcast.read(tmp_path).media("train/flat")
    assert item.path == tmp_path / "image_log/train/flat_step-000002_e-000000_b-000001.png"
    assert Reader(tmp_path).images("train/flat") == [(2, item.path.read_bytes())]


def test_a_normalisation_is_undone_in_the_pictures_that_have_its_channels(tmp_path):
    model, logger = lit.Model(), RankcastLogger(tmp_path, sinks=["files"], strict=True)
    model.log_images = lambda batch: {"colour": torch.ones(1, 3, 8, 8), "mask": torch.ones(1, 1, 8, 8)}
    pictures = ImageLogger(1, mean=[0.2, 0.4, 0.6], std=torch.full((3, 1, 1), 0.2))
    trainer(logger=logger, callbacks=[pictures], max_epochs=1).fit(model, lit.loader(1))
    logger.experiment.close()
    shown = [Image.open(rankcast.read(tmp_path).media(f"train/{name}")[0].path) for name in ("colour", "mask")]
    assert [image.getpixel((0, 0)) for image in shown] == [(102, 153, 204), (255, 255, 255)]


def test_two_evaluations_at_one_step_are_two_points(tmp_path):
    logger = RankcastLogger(tmp_path, sinks=["files"])
    testing = trainer(logger=logger)
    for mark in 9.0, 0.0:
        testing.test(lit.Model(mark), lit.loader(1), verbose=False)
    logger.experiment.close()
    assert curve(tmp_path, "test_mark") == [(0, 9), (0, 0)]


def test_the_metrics_of_hyperparameters_are_there_after_a_requeue(tmp_path):
    logger = RankcastLogger(tmp_path)
    logger.log_hyperparams({"lr": 0.1}, {"accuracy": 0.5})
    logger.log_hyperparams({"depth": 2}, metrics=0.25, step=3)
    for call in (
        lambda: logger.log_hyperparams(torch.ones(2)),
        lambda: logger.log_metrics(None),
        lambda: logger.log_image("missing", ["no.png"]),
        lambda: logger.log_image("misspelt", torch.ones(3, 4, 4), value_rang=(0, 1)),
    ):
        with pytest.warns(UserWarning, match="was not logged"):
            call()
    logger.finalize("finished")
    assert logger.experiment.stats().pending == 0
    reader = Reader(tmp_path)
    assert (reader.scalars("accuracy"), reader.scalars("hp_metric")) == ([(0, 0.5)], [(3, 0.25)])
    assert reader.hparams() == {"lr": 0.1, "depth": 2}
    logger.experiment.close()


@pytest.mark.parametrize(
    ("error", "is_retried", "outcome"),
    [(RuntimeError, False, "failed"), (RuntimeError, True, "finished"), (SystemExit, False, "interrupted")],
    ids=["caught by a sweep", "tried again", "sigterm"],
)
def test_a_fit_that_stopped_badly_has_not_finished(tmp_path, error, is_retried, outcome):
    def stop(*_):
        if error is RuntimeError:
            raise RuntimeError("out of memory")
        signal.raise_signal(signal.SIGTERM)

    logger, stopper = RankcastLogger(tmp_path, sinks=["files"]), LambdaCallback(on_train_batch_end=stop)
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(error):
        trainer(logger=logger, callbacks=[stopper], max_epochs=1).fit(lit.Model(), lit.loader(3))
    signal.signal(signal.SIGTERM, handler)
    if is_retried:
        trainer(logger=logger, max_epochs=1).fit(lit.Model(), lit.loader(3))
    logger.experiment.close()
    assert rankcast.read(tmp_path).outcome == outcome


def test_mistakes_are_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match="tensorbored"):
        RankcastLogger(tmp_path, sinks=["tensorbored"])
    with pytest.raises(TypeError, match="sink"):
        RankcastLogger(tmp_path, sink="wandb")
    with pytest.raises(ValueError, match="interval"):
        ImageLogger(0)
    model = lit.Model()
    model.log_images = None
    with pytest.raises(TypeError, match=r"Model\.log_images"):
        trainer(logger=False, callbacks=[ImageLogger()], max_epochs=1).fit(model, lit.loader(1))
    assert model.losses == []


TWO_RANKS = """
    import sys
    from lightning_utilities.core.imports import RequirementCache

    # Where Transformers is installed, torchmetrics imports it in every process, which triples this test's time.
    is_met = RequirementCache.__bool__
    RequirementCache.__bool__ = lambda self: "transformers" not in str(self.requirement) and is_met(self)

    import lightning.pytorch as pl
    from rankcast.lightning import ImageLogger, RankcastLogger
    from tests.system.adapters import lit

    if __name__ == "__main__":
        logger = RankcastLogger("run")
        logger.log_hyperparams({"early": 1})
        callbacks = [ImageLogger(2, ranks="all", log_images_kwargs={"shade": 0.4})]
        trainer = pl.Trainer(
            logger=logger, callbacks=callbacks, strategy=sys.argv[1], devices=2, max_epochs=1, **lit.QUIET
        )
        model = lit.Model()
        trainer.fit(model, lit.loader(8), lit.loader(2))
        if sys.argv[1] != "ddp_spawn":  # forked workers show the same, and import nothing
            trainer.validate(model, lit.loader(2), verbose=False)
"""


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_two_ranks_give_one_run_with_means_and_a_gathered_grid(tmp_path, strategy):
    done = run_script(tmp_path, TWO_RANKS, strategy)
    assert "rankcast:" not in done.stderr
    folder = tmp_path / "run"
    history = rankcast.read(folder)
    for key in "rank", "synced":
        assert [(p.step, p.value, p.ranks) for p in history.scalars(key)] == [(step, 0.5, 2) for step in range(4)]
    assert history.config == {"early": 1, "mark": 1}
    assert steps(history.media("train/flat")) == [2, 4]
    assert pixels(history.media("train/flat")[0].path)[5, 5::10, 0].tolist() == [102, 102, 204, 204]
    assert all((launch["ranks"], launch["status"]) == ([0, 1], "closed") for launch in launches(folder))
    assert len(launches(folder)) == (2 if strategy == "ddp_fork" else 1)
    assert steps(history.scalars("val_mark")) == {"ddp": [3, 4], "ddp_spawn": [3], "ddp_fork": [3, 4]}[strategy]
    assert steps(history.scalars("epoch"))[-1] >= 3


def test_the_other_calls_of_wandb_logger(tmp_path):
    logger, model = RankcastLogger(tmp_path / "run", sinks=["files"], strict=True), lit.Model()
    logger.watch(model, log="all", log_freq=2, log_graph=False)
    assert not logger.experiment.is_open
    trainer(logger=logger, max_epochs=1).fit(model, lit.loader(4))
    logger.log_table("table", columns=["q", "picture"], data=[["a|b", torch.ones(3, 4, 4)]])
    logger.log_text("text", dataframe=pytest.importorskip("pandas").DataFrame({"q": ["a"]}), step=1)
    clip = np.repeat(np.array([0, 255, 0], np.uint8), 3 * 64).reshape(3, 3, 8, 8)
    logger.log_video("clips", [clip, clip], caption=["a", "b"], fps=[10, 10], format=["gif", "gif"])
    logger.log_video("film", [clip], format=["mp4"], fps=[5])
    logger.log_audio("sounds", [np.full(80, 0.5), np.zeros(80)], sample_rate=[8000, 16000], caption=["yes", "no"])
    logger.experiment.flush()
    first = rankcast.read(tmp_path / "run")
    logger.log_video("from_files", [first.media(key)[0].path for key in ("film", "clips")])
    logger.log_audio("from_wav", [str(first.media("sounds/0")[0].path)])
    logger.experiment.close()

    history = rankcast.read(tmp_path / "run")
    assert len(launches(tmp_path / "run")) == 1 and len(history.scalars("gradients/net.0.weight")) == 2
    (table,), (text,) = history.tables("table"), history.tables("text")
    assert (table.step, table.rows[0][0], Image.open(table.rows[0][1]).size) == (4, "a|b", (4, 4))
    assert (text.step, text.columns, text.rows) == (1, ["q"], [["a"]])
    for key, milliseconds in ("clips", 100), ("from_files", 200):
        with Image.open(history.media(key)[0].path) as gif:
            assert (gif.n_frames, gif.info["duration"]) == (3, milliseconds)
    with wave.open(str(history.media("sounds/1")[0].path)) as sound:
        assert sound.getframerate() == 16000
    assert history.media("from_wav")[0].path.read_bytes() == history.media("sounds/0")[0].path.read_bytes()
    assert history.texts("sounds/caption")[0].text == "yes\n\nno"
