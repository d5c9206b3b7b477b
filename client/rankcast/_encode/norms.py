"""The norms of a model's weights and gradients, left on their device. It reads the model and changes nothing."""

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from rankcast._encode.sharded import is_dtensor
from rankcast_core.errors import InvalidRecord

WEIGHTS, GRADIENTS = "weights", "gradients"
_WRAPPERS = {"_orig_mod", "_checkpoint_wrapped_module"}


class Layer(NamedTuple):
    key: str
    tensor: Any
    shards: int
    """Over how many ranks it is cut."""
    scale: Any
    """None, or the tensor by which a loss scaler has multiplied it."""

    def values(self) -> Any:
        """Those that this rank holds."""
        held = self.tensor.to_local() if is_dtensor(self.tensor) else self.tensor
        held = held.coalesce().values() if held.is_sparse else held
        return held.abs() if held.is_complex() else held


def unwrapped(model: Any) -> Any:
    """The model inside DDP and `torch.compile`. Raises `InvalidRecord`."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise InvalidRecord(f"the model is a {type(model).__name__}; pass a torch.nn.Module")
    is_flattened = any(type(module).__name__ == "FullyShardedDataParallel" for module in model.modules())
    if is_flattened or any(hasattr(parameter, "ds_id") for parameter in model.parameters()):
        raise InvalidRecord("FSDP1 and DeepSpeed hide a layer's shards; use fully_shard, or log their gradient norm")
    while True:
        if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._orig_mod
        else:
            return model


def layers(model: Any, what: str, prefix: str, scale: Any = None) -> Iterator[Layer]:
    for name, parameter in model.named_parameters():
        tensor = parameter if what == WEIGHTS else parameter.grad
        if tensor is None or sys.modules["torch"].nn.parameter.is_lazy(tensor) or tensor.is_meta:
            continue
        if (tensor.is_complex() or (tensor.is_floating_point() and tensor.itemsize > 1)) and (n := _shards(tensor)):
            plain = ".".join(part for part in name.split(".") if part not in _WRAPPERS)
            yield Layer(f"{what}/{prefix}{plain}", tensor.detach(), n, scale)


def _shards(tensor: Any) -> int:
    """0 if this rank has no part of it, or only a term of a sum, which says nothing of the norm."""
    if not is_dtensor(tensor):
        return 1
    mesh, placements = tensor.device_mesh, tensor.placements
    if mesh.get_coordinate() is None or any(placement.is_partial() for placement in placements):
        return 0
    return math.prod(mesh.size(axis) for axis, placement in enumerate(placements) if not placement.is_replicate())


def norms(found: list[Layer]) -> tuple[list[Layer], Any]:
    """The layers in a new order, and one tensor with the norm of what this rank holds of each."""
    torch = sys.modules["torch"]
    groups: dict[tuple[Any, ...], list[tuple[Layer, Any]]] = {}
    for layer in found:
        values = layer.values()
        groups.setdefault((values.device, values.dtype, layer.scale is None), []).append((layer, values))
    rows = []
    for (_, dtype, _), group in groups.items():
        wide = torch.promote_types(dtype, torch.float32)  # the norm of float16 values soon overflows float16
        row, scale = torch.stack(torch._foreach_norm([it for _, it in group], 2, dtype=wide)), group[0][0].scale
        rows.append(row if scale is None else row / _moved(scale, row.device))
    home = next((row.device for row in rows if not row.is_cpu), rows[0].device)
    ordered = [layer for group in groups.values() for layer, _ in group]
    return ordered, torch.cat([_moved(row, home) for row in rows])


def _moved(tensor: Any, device: Any) -> Any:
    return tensor if tensor.device == device else tensor.to(device)
