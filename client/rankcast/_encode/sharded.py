"""What a rank sends of a DTensor, so that the daemon arrives at the whole with no collective in training."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from rankcast_core.errors import InvalidRecord

_NORMS = {1: "sum", 2: "norm", math.inf: "max", -math.inf: "min"}
_FULL = "log its .full_tensor() on every rank"


class Callers(NamedTuple):
    """Who makes a call."""

    rank: int
    world_size: int
    members: list[int] | None
    """None for all ranks."""

    def include(self, rank: int) -> bool:
        return rank < self.world_size if self.members is None else rank in self.members


def dtensor_type() -> Any:
    """None while there can be no DTensor."""
    module = sys.modules.get("torch.distributed.tensor")
    return getattr(module, "DTensor", None) if module and sys.modules["torch"].distributed.is_initialized() else None


def is_dtensor(value: Any) -> bool:
    return hasattr(value, "placements") and hasattr(value, "to_local")


def is_sharded(value: Any) -> bool:
    return is_dtensor(value) and not all(placement.is_replicate() for placement in value.placements)


class Spread:
    """How a DTensor lies over its mesh, seen from this rank."""

    def __init__(self, tensor: Any) -> None:
        self._mesh, self._placements = tensor.device_mesh, tensor.placements
        self._place = self._mesh.get_coordinate()
        self._roles = [_role(placement) for placement in self._placements]
        self.is_here = self._place is not None
        """False on a rank outside the mesh."""
        self.parts = math.prod(self._mesh.size(axis) for axis, it in enumerate(self._placements) if it.is_partial())
        """How many ranks' values make one value of the whole. It is 1 unless the tensor is partial."""

    def _along(self, *roles: str) -> list[int]:
        """The ranks that differ from this one only on the mesh's axes of these roles."""
        index = tuple(slice(None) if role in roles else at for role, at in zip(self._roles, self._place, strict=True))
        return sorted(self._mesh.mesh[index].reshape(-1).tolist())

    def _size(self, role: str) -> int:
        return math.prod(self._mesh.size(axis) for axis, found in enumerate(self._roles) if found == role)

    def is_copy(self, callers: Callers) -> bool:
        """Whether a lower rank among the callers holds the same values."""
        if "replica" not in self._roles or self._mesh.size() > callers.world_size:
            return False
        own = self._mesh.get_rank()
        return any(rank < own and callers.include(rank) for rank in self._along("replica"))

    def indices(self, length: int) -> Sequence[int]:
        """Which items of a row this rank holds."""
        held: Sequence[int] = range(length)
        for axis, placement in enumerate(self._placements):
            if self._roles[axis] == "shard":
                # FSDP over tensor parallelism takes its shard from each of several pieces.
                pieces = int(getattr(placement, "split_factor", 1))
                parts, own = self._mesh.size(axis), self._place[axis]
                held = [item for at in range(pieces) for item in _chunk(_chunk(held, pieces, at), parts, own)]
        return held

    def route(self, reduce: str, is_weighted: bool, callers: Callers) -> tuple[float, str, list[int] | None]:
        """The factor for this rank's numbers, their reduction, and who else sends them. Raises `InvalidRecord`."""
        factor, members = 1.0, callers.members
        roles = {role for axis, role in enumerate(self._roles) if self._mesh.size(axis) > 1}
        if partial := roles - {"replica", "shard"}:
            if not all(map(callers.include, self._along(*partial))):
                raise InvalidRecord(
                    f"it is a DTensor with parts on ranks that do not log it; leave ranks out, or {_FULL}"
                )
            factor, reduce = self._fold(partial, reduce, is_weighted)
        if reduce == "sum" and self.is_copy(callers):
            factor = 0.0
        if "shard" in roles and self._mesh.size() == callers.world_size and self._mesh.get_rank() == callers.rank:
            members = list(filter(callers.include, self._along("replica", *partial)))
        return factor, reduce, members

    def _fold(self, partial: set[str], reduce: str, is_weighted: bool) -> tuple[float, str]:
        """A sum of n parts is the mean of n times each, and that mean also goes over micro-batches and replicas."""
        if partial <= {"sum", "avg"}:
            parts = float(self._size("sum"))
            found = {"mean": (parts, "mean"), "last": (parts, "last"), "sum": (1 / self._size("avg"), "sum")}
        elif partial == {"norm"}:
            found = {"mean": (math.sqrt(self._size("norm")), "rms")}
        elif partial in ({"max"}, {"min"}):
            (extreme,) = partial
            found = dict.fromkeys(("mean", extreme), (1.0, extreme))
        else:
            raise InvalidRecord(f"it is a DTensor whose parts {self._placements} the daemon cannot join; {_FULL}")
        if reduce not in found:
            raise InvalidRecord(
                f"it is a partial DTensor, whose parts cannot be joined under reduce={reduce!r}; "
                f"leave reduce out, or {_FULL}"
            )
        # Ranks may give different weights, which would scale the parts of one sum unequally.
        if is_weighted and reduce in ("mean", "last") and partial & {"sum", "norm"}:
            raise InvalidRecord(
                f"it is a partial DTensor, whose parts cannot be weighted; leave weight out, or {_FULL}"
            )
        return found[reduce]


def _role(placement: Any) -> str:
    if not placement.is_partial():
        return "replica" if placement.is_replicate() else "shard"
    if hasattr(placement, "norm_type"):
        return _NORMS.get(placement.norm_type, "other")
    return str(placement.reduce_op) if type(placement).__name__ == "Partial" else "other"


def _chunk(items: Sequence[int], parts: int, at: int) -> Sequence[int]:
    """As `torch.chunk` cuts: the last parts may be short or empty."""
    size = -(-len(items) // parts)
    return items[at * size : (at + 1) * size]
