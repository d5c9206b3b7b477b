"""A drop-in for `torch.utils.tensorboard.SummaryWriter`."""

from rankcast.tensorboard._writer import SummaryWriter

__all__ = ["SummaryWriter"]
