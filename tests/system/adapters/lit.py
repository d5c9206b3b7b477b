"""A tiny Lightning module for either package. Scripts import it too, so that spawned workers can unpickle it."""

import lightning.pytorch
import pytorch_lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


def loader(batches):
    return DataLoader(TensorDataset(torch.linspace(0, 1, batches * 6 * 3 * 64).reshape(-1, 3, 8, 8)), batch_size=6)


class Painter:
    def build(self, mark):
        torch.manual_seed(0)
        self.frozen = nn.BatchNorm2d(3).requires_grad_(False).eval()
        self.net = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Dropout(0.3))
        self.mark, self.losses, self.samplings = mark, [], []

    def forward(self, x):
        return self.net(self.frozen(x))

    def training_step(self, batch, index):
        loss = (self(batch[0]) - batch[0]).square().mean()
        self.losses.append(loss.item())
        self.log_dict({"loss": loss, "mark": self.mark, "rank": float(self.global_rank)})
        self.log("synced", float(self.global_rank), sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.log("val_mark", self.mark)

    def test_step(self, batch, index):
        self.log("test_mark", self.mark)

    def log_images(self, batch, shade=0.5):
        self.samplings.append((any(module.training for module in self.modules()), torch.is_grad_enabled()))
        flat = torch.full_like(batch[0], shade * (self.global_rank + 1))
        return {"flat": flat, "sample": self(torch.rand_like(batch[0])).sigmoid()}

    def configure_optimizers(self):
        return torch.optim.SGD(self.net.parameters(), lr=0.1)


class Model(Painter, lightning.pytorch.LightningModule):
    def __init__(self, mark=1.0):
        super().__init__()
        self.save_hyperparameters()
        self.build(mark)


class OldModel(Painter, pytorch_lightning.LightningModule):
    def __init__(self, mark=1.0):
        super().__init__()
        self.save_hyperparameters()
        self.build(mark)


class TwoOptimisers(Model):
    """As in a GAN: `global_step` moves twice a batch."""

    automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch, index))
        for optimiser in self.optimizers():
            optimiser.step()
            optimiser.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in self.net[:2]]
