"""A tiny Composer model that segments into three classes."""

import torch
from composer.models import ComposerModel
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanMetric


def loader():
    """Three batches of four. The top row of each target is ignored."""
    generator = torch.Generator().manual_seed(0)
    images, targets = torch.rand(12, 3, 8, 8, generator=generator), torch.randint(3, (12, 8, 8), generator=generator)
    targets[:, 0] = -1
    return DataLoader(TensorDataset(images, targets), batch_size=4)


class Segmenter(ComposerModel):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Dropout(0.3))

    def forward(self, batch):
        return self.net(batch[0])

    def loss(self, outputs, batch):
        return nn.functional.cross_entropy(outputs, batch[1], ignore_index=-1)

    def eval_forward(self, batch, outputs=None):
        return self(batch) if outputs is None else outputs

    def get_metrics(self, is_train=False):
        return {} if is_train else {"error": MeanMetric()}

    def update_metric(self, batch, outputs, metric):
        metric.update(self.loss(outputs, batch))
