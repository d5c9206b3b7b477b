"""`wandb.summary`, as this rank sees it. The run's own summary is made of the curves, so few figures need sending."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rankcast._api.run import Run
from rankcast._encode.arrays import is_tensor
from rankcast.wandb import _config
from rankcast.wandb._media import Media

OF_CURVES = ("last", "min", "max", "mean")
"""The summaries that `Run.define_metric` has."""


class _Statistics:
    def __init__(self) -> None:
        self.figures: dict[str, float] = {}
        self._count = 0

    def add(self, value: float) -> None:
        self._count += 1
        old = self.figures or dict.fromkeys(("first", "min", "max", "mean"), value)
        mean = old["mean"] + (value - old["mean"]) / self._count
        least, most = (value if old[name] != old[name] else old[name] for name in ("min", "max"))
        self.figures = old | {"last": value, "min": min(least, value), "max": max(most, value), "mean": mean}


class Figures:
    """Each key's newest value, whether it was logged or assigned."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.newest: dict[str, Any] = {}
        self.assigned: set[str] = set()
        """The keys that the run's summary has a figure for, which then hides their curve's."""
        self.unsent: set[str] = set()
        self.wanted: dict[str, list[str]] = {}
        """By key, the summaries that `define_metric` asked for."""
        self._statistics: dict[str, _Statistics] = {}

    def add_row(self, row: dict[str, Any]) -> None:
        self.newest.update(row)
        for key in self.wanted.keys() & row.keys() if self.wanted else ():
            if not isinstance(row[key], str | list | dict):
                self._statistics.setdefault(key, _Statistics()).add(float(row[key]))
        if self.assigned and (overtaken := (self.assigned & row.keys()) - self.unsent):
            self.unsent |= overtaken
            self._send(overtaken)

    def assign(self, values: dict[str, Any]) -> None:
        self.newest.update(values)
        self.assigned.update(values)
        for key, value in values.items():
            self._statistics.pop(key, None)
            if isinstance(value, dict):  # the script may go on to change it in place
                self.unsent.add(key)
        self._run.update_summary(values)

    def get(self, key: str) -> Any:
        if statistics := self._statistics.get(key):
            return {name: statistics.figures[name] for name in self.wanted[key] if name in statistics.figures}
        return value.item() if is_tensor(value := self.newest[key]) else value

    def settle(self) -> None:
        """Send the figures that the curves do not give."""
        self._send(self.unsent)
        self.unsent = set()
        more = {}
        for key, statistics in self._statistics.items():
            names = [name for name in self.wanted[key] if name in statistics.figures]
            if names == ["first"]:
                more[key] = statistics.figures["first"]
            more |= {f"{key}.{name}": statistics.figures[name] for name in names if names[1:]}
        if more:
            self._run.update_summary(more)

    def _send(self, keys: set[str]) -> None:
        found = {key: self.get(key) for key in keys if key in self.newest}
        for key in found.keys() & self._statistics.keys():
            found[key] = next(iter(found[key].values()), None)
        if found:
            self._run.update_summary(found)


class Summary:
    """Read it by key or attribute, or assign a final figure: `wandb.summary["best"] = 0.93`."""

    _figures: Figures

    def __init__(self, figures: Figures, log: Callable[..., None]) -> None:
        vars(self).update(_figures=figures, _log=log)

    def update(self, d: Mapping[str, Any] | None = None, **more: Any) -> None:
        values = dict(d or {}) | more
        if media := {key: values.pop(key) for key, value in list(values.items()) if isinstance(value, Media)}:
            self._log(media, commit=False)
        if values:
            self._figures.assign({str(k): v if isinstance(v, float) else _config.plain(v) for k, v in values.items()})

    def keys(self) -> list[str]:
        wanted, newest = self._figures.wanted, self._figures.newest
        return [key for key in list(newest) if wanted.get(key) != ["none"] or key in self._figures.assigned]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self.keys()]

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def _as_dict(self) -> dict[str, Any]:
        return dict(self.items())

    def __getitem__(self, key: str) -> Any:
        if key in self._figures.newest:
            return self._figures.get(key)
        inner = {name.removeprefix(f"{key}.").partition(".")[0] for name in self.keys() if name.startswith(f"{key}.")}
        if not inner:
            raise KeyError(key)
        return {name: self[f"{key}.{name}"] for name in inner}

    def __getattr__(self, key: str) -> Any:
        if "_figures" not in vars(self) or key not in self:
            raise AttributeError(f"wandb.summary has no {key!r}")
        return self[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        self._figures.assign({key: None})
        del self._figures.newest[key]

    __setattr__, __delattr__ = __setitem__, __delitem__

    def __contains__(self, key: Any) -> bool:
        return self.get(key, self) is not self

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __repr__(self) -> str:
        return repr(self._as_dict())
