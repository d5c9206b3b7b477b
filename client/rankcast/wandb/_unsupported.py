"""The parts of wandb that rankcast does not have, and what to do in their place."""

from typing import Any, NoReturn

from rankcast.wandb.errors import UnsupportedError

_REAL = "run this script with the real wandb"
_CURES = {
    "sweep agent controller": f"start each trial as a job and use `rankcast compare`, or {_REAL}",
    "restore use_artifact use_model": "read the file from its path, or fetch it with wandb.Api().artifact(name)",
    "link_artifact link_model upsert_artifact finish_artifact download": f"it keeps no artifacts, so {_REAL}",
    "plot plot_table visualize Plotly sklearn": "log a matplotlib figure, or the numbers as a wandb.Table",
    "Object3D box3d Molecule Graph": "draw it, and log that as a wandb.Image",
    "JoinedTable EvalTable": "log a wandb.Table",
}
CURES = {name: cure for names, cure in _CURES.items() for name in names.split()}


def message(name: str) -> str:
    cure = next((CURES[part] for part in name.split(".") if part in CURES), f"leave it out, or {_REAL}")
    return f"rankcast.wandb has no {name}; {cure}"


def attribute(owner: str, name: str) -> Any:
    """For a `__getattr__`. A known name may be imported and annotated with, and fails when it is called."""
    if name in CURES:
        return stand_in(f"{owner}.{name}")
    raise AttributeError(message(f"{owner}.{name}"))


def stand_in(name: str) -> type:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(message(name))

    return _Missing(name, (), {"__new__": refuse})


class _Missing(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return stand_in(f"{cls.__name__}.{name}")
