"""Runs in Composer's own environment: `make test-composer`."""

from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("composer")

from composer import Callback, Evaluator, Trainer
from composer.loggers import LoggerDestination

import rankcast
from rankcast.composer import ImageVisualizer, RankcastLogger
from tests.support import wandb_log
from tests.support.jobs import torchrun
from tests.support.tensorboard import Reader
from tests.system.adapters import mosaic
from tests.system.adapters.reading import curve, have_same_weights, launches, pixels, steps

pytestmark = pytest.mark.filterwarnings("ignore", "default:rankcast")


class Recorder(LoggerDestination):
    """Another destination, to which the same calls go."""

    def __init__(self):
        self.metrics, self.images = {}, []

    def log_metrics(self, metrics, step=None):
        for key, value in metrics.items():
            self.metrics.setdefault(key, []).append((step, float(value)))

    def log_images(self, images, name, channels_last, step, masks, mask_class_labels, use_table):
        self.images.append((name, step, images, masks))


class Mark(Callback):
    def __init__(self, value):
        self.value = value

    def batch_start(self, state, logger):
        logger.log_metrics({"mark": self.value})


def trainer(model=None, **options):
    model = model or mosaic.Segmenter()
    defaults = {"train_dataloader": mosaic.loader(), "eval_dataloader": mosaic.loader(), "max_duration": "2ep"}
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    return Trainer(model=model, optimizers=optimiser, seed=1, progress_bar=False, **defaults | options)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Two epochs of 3 batches, each in 2 micro-batches."""
    root = tmp_path_factory.mktemp("fit")
    plain = trainer(device_train_microbatch_size=2)
    plain.fit()
    logger = RankcastLogger(root / "{run_name}", sinks={"tensorboard": {}, "wandb": {"mode": "offline"}})
    other, callback = Recorder(), ImageVisualizer("1ep", "Segmentation", class_names=["a", "b", "c"])
    logged = trainer(loggers=[logger, other], callbacks=[callback], device_train_microbatch_size=2, run_name="unet")
    logged.fit()
    folder = root / "unet"
    after_fit = curve(folder, "loss/train/total")
    ids = torch.zeros(1, 8, 8, dtype=torch.long)
    logged.logger.log_hyperparameters({"own": 1})
    logged.logger.log_table(["q", "a"], [["x|y", 1]], "table")
    logged.logger.log_images(torch.ones(3, 4, 3), "last", channels_last=True)
    logged.logger.log_images([torch.ones(3, 8, 8)], "named", masks={"prediction": ids, "edges": ids})
    logged.close()
    history = rankcast.read(folder)
    return SimpleNamespace(**locals())


def test_metrics_and_hyperparameters_reach_every_sink(fitted):
    expected = fitted.other.metrics["loss/train/total"]
    assert len(expected) == 6
    assert fitted.after_fit == expected
    assert Reader(fitted.folder).scalars("loss/train/total") == expected
    assert wandb_log.log(fitted.folder).series("loss/train/total") == expected
    assert set(fitted.other.metrics) <= set(fitted.history.keys())
    assert (fitted.history.config["own"], fitted.history.config["rank_zero_seed"]) == (1, 1)
    assert [launch["resume_step"] for launch in launches(fitted.folder)] == [None]


def test_masks_are_shown_once_an_epoch_and_once_an_evaluation_in_every_sink(fitted):
    assert [call[:2] for call in fitted.other.images[:4]] == [
        ("Images/Train", 0),
        ("Images/Eval", 3),
        ("Images/Train", 3),
        ("Images/Eval", 6),
    ]
    for key, expected in ("Images/Train", [0, 3]), ("Images/Eval", [3, 6]):
        items = fitted.history.media(key)
        assert [(item.step, item.kind) for item in items] == [(step, "segmentation") for step in expected]
        assert Reader(fitted.folder).images(key) == [(item.step, item.path.read_bytes()) for item in items]
        assert [step for step, _ in wandb_log.log(fitted.folder).series(key)] == expected


def test_ignored_targets_are_relabelled_for_other_destinations_but_not_in_the_batch(fitted):
    masks = fitted.other.images[0][3]
    assert (masks["ground_truth"][:, 0] == 3).all()
    assert masks["prediction"].shape == (2, 8, 8)
    assert have_same_weights(fitted.logged.state.model, fitted.plain.state.model)


def test_tables_layouts_and_masks_of_any_name(fitted):
    assert fitted.history.texts("table")[0].text == "| q | a |\n| --- | --- |\n| x\\|y | 1 |"
    assert fitted.history.tables("table")[0].rows == [["x|y", 1]]
    assert pixels(fitted.history.media("last")[0].path).shape == (3, 4, 3)
    assert steps(fitted.history.media("named")) == steps(fitted.history.media("named/edges")) == [6]


@pytest.mark.parametrize("key", [0, lambda batch: batch[0], (lambda batch: batch[0], lambda batch, value: batch)])
def test_inputs_at_an_interval_and_for_each_evaluator(tmp_path, key):
    evaluators = [Evaluator(label=label, dataloader=mosaic.loader()) for label in ("one", "two")]
    callback = ImageVisualizer(2, num_images=3, input_key=key)
    logger = RankcastLogger(tmp_path, sinks=["files"])
    fitting = trainer(loggers=[logger], callbacks=[callback], eval_dataloader=evaluators)
    fitting.fit()
    fitting.close()
    history = rankcast.read(tmp_path)
    assert steps(history.media("Images/Train")) == [0, 2, 4]
    assert steps(history.media("Images/Eval")) == steps(history.media("Images/Eval/two")) == [3, 6]
    shown, first = pixels(history.media("Images/Train")[0].path), mosaic.loader().dataset[0][0]
    assert shown.shape == (12, 32, 3)
    assert abs(shown[2:10, 2:10] - first.permute(1, 2, 0).numpy() * 255).max() <= 0.51


def test_one_channel_of_logits_is_a_binary_mask(tmp_path):
    class Binary(mosaic.Segmenter):
        def forward(self, batch):
            return super().forward(batch)[:, :1] * 0 + torch.tensor([-2.0] * 4 + [2.0] * 4)

        def loss(self, outputs, batch):
            return outputs.mean()

    other, logger = Recorder(), RankcastLogger(tmp_path, sinks=["files"])
    options = {"max_duration": "1ba", "eval_dataloader": None, "callbacks": [ImageVisualizer(1, "segmentation", 1)]}
    fitting = trainer(Binary(), loggers=[logger, other], **options)
    fitting.fit()
    images, targets = next(iter(mosaic.loader()))
    ids = torch.tensor([0] * 4 + [1] * 4).expand(1, 8, 8)
    logger.run.segmentation("expected", images[:1], 0, prediction=ids, target=targets[:1])
    fitting.close()
    history = rankcast.read(tmp_path)
    assert (other.images[0][3]["prediction"] == ids.numpy()).all()
    assert (pixels(history.media("Images/Train")[0].path) == pixels(history.media("expected")[0].path)).all()


def test_a_resume_keeps_the_checkpoints_evaluation_and_evaluating_supersedes_nothing(tmp_path):
    folder, saved = tmp_path / "run", tmp_path / "ep1.pt"

    def make(mark, **options):
        return trainer(loggers=[RankcastLogger(folder)], callbacks=[Mark(mark), ImageVisualizer("1ep")], **options)

    first = make(1, save_folder=str(tmp_path), save_filename="ep{epoch}.pt")
    first.fit()
    first.close()
    second = make(2, load_path=str(saved))
    second.fit()
    second.close()
    expected = [(0, 1), (1, 1), (2, 1), (3, 1), (4, 2), (5, 2)]
    assert curve(folder, "mark") == Reader(folder).scalars("mark") == expected
    history = rankcast.read(folder)
    assert steps(history.scalars("metrics/eval/error")) == steps(history.media("Images/Eval")) == [3, 6]
    assert steps(history.media("Images/Train")) == [0, 3]

    third = make(3, load_path=str(saved))
    third.eval()
    third.close()
    assert curve(folder, "mark") == expected
    assert steps(rankcast.read(folder).scalars("metrics/eval/error")) == [3, 6, 3]


def test_inputs_that_are_no_images_warn_and_training_goes_on(tmp_path):
    fitting = trainer(loggers=[Recorder()], callbacks=[ImageVisualizer(1, input_key=5)], eval_dataloader=None)
    with pytest.warns(UserWarning, match="'Images/Train' was not logged.*input_key"):
        fitting.fit()
    assert fitting.state.timestamp.batch == 6


def test_each_report_is_a_point_and_nothing_raises_into_training(tmp_path):
    class Broken(Recorder):
        def log_images(self, *args):
            raise OSError("no room")

    logger = RankcastLogger(tmp_path, sinks=["files"])
    callbacks = [Mark(9), Mark(0), ImageVisualizer(1)]
    fitting = trainer(loggers=[Broken(), logger], callbacks=callbacks, max_duration="1ba", eval_dataloader=None)
    with pytest.warns(UserWarning, match="Broken raised.*no room"):
        fitting.fit()
    for call in (
        lambda: logger.log_table(["a"], [1]),
        lambda: logger.log_metrics(None),
        lambda: logger.log_images(torch.ones(3, 4, 4), masks=[1]),
    ):
        with pytest.warns(UserWarning, match="was not logged"):
            call()
    fitting.close()
    assert curve(tmp_path, "mark") == [(0, 9), (0, 0)]
    assert steps(rankcast.read(tmp_path).media("Images/Train")) == [0]


@pytest.mark.parametrize("options", [{"mode": "boxes"}, {"interval": "100sp"}, {"interval": 0}, {"num_images": 0}])
def test_bad_arguments_are_refused_at_construction(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ImageVisualizer(**options)


def test_two_ranks_give_one_run(tmp_path):
    source = """
        import torch
        from composer import Trainer
        from composer.utils import dist
        from rankcast.composer import ImageVisualizer, RankcastLogger
        from tests.system.adapters import mosaic

        data, model = mosaic.loader().dataset, mosaic.Segmenter()
        loader = torch.utils.data.DataLoader(data, batch_size=2, sampler=dist.get_sampler(data))
        options = {"loggers": [RankcastLogger()], "callbacks": [ImageVisualizer(2)], "progress_bar": False}
        trainer = Trainer(model=model, train_dataloader=loader, max_duration="1ep", **options)
        trainer.fit()
        trainer.logger.log_metrics({"rank": dist.get_global_rank()})
    """
    assert "rankcast:" not in torchrun(tmp_path, source, 2, env={"NODE_RANK": "0"}).stderr
    (folder,) = (tmp_path / "runs").iterdir()
    history = rankcast.read(folder)
    assert [(point.step, point.ranks) for point in history.scalars("loss/train/total")] == [(0, 2), (1, 2), (2, 2)]
    assert curve(folder, "rank") == [(3, 0.5)]
    assert steps(history.media("Images/Train")) == [0, 2]
    assert [launch["ranks"] for launch in launches(folder)] == [[0, 1]]
