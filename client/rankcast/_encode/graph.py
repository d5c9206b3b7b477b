"""The payload of `graph`: a model's modules, and the operations of one forward pass as plain data.

The pass is watched as it runs rather than compiled, so control flow, keyword arguments and any kind of output work.
This module imports torch, so only `graph` loads it.
"""

import contextlib
import inspect
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from rankcast._encode.arrays import Payload
from rankcast._process import preserve_rng
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema.pictures import GRAPH_NODES

_WRAPPERS = {"DistributedDataParallel": "module", "DataParallel": "module", "OptimizedModule": "_orig_mod"}
_COLLECTIVE = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine", "DTensor"}


def encode_graph(model: nn.Module, example_input: Any) -> Payload:
    while wrappers := _WRAPPERS.keys() & _classes(model):
        model = getattr(model, _WRAPPERS[wrappers.pop()])
    modules = dict(model.named_modules())
    if len(modules) > GRAPH_NODES:
        raise InvalidRecord(f"it has {len(modules)} modules, past the limit of {GRAPH_NODES}; pass a part of it")
    watcher, note = _Watcher(), ""
    if example_input is not None:
        try:
            _trace(model, modules, example_input, watcher)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"[:400]
            note = f"the model was not traced ({cause}), so only its modules are shown; check example_input"
            watcher = _Watcher()
    rows = [
        (path, getattr(module, "original_name", type(module).__name__), _count(module), watcher.outputs.get(path, []))
        for path, module in modules.items()
    ]
    trainable = _count(model, trainable=True)
    return Payload({"modules": rows, "nodes": watcher.nodes, "trainable": trainable, "note": note}, {})


def _classes(value: object) -> set[str]:
    return {kind.__name__ for kind in type(value).__mro__}


def _count(module: nn.Module, trainable: bool = False) -> int:
    counted = [p for p in module.parameters() if not nn.parameter.is_lazy(p) and (p.requires_grad or not trainable)]
    return sum(parameter.numel() for parameter in counted)


def _trace(model: nn.Module, modules: dict[str, nn.Module], example: Any, watcher: "_Watcher") -> None:
    held = [*model.parameters(), *model.buffers()]
    if any(_COLLECTIVE & _classes(part) for part in (*modules.values(), *held)):
        raise RuntimeError("it is sharded, and a forward pass on one rank would hang")
    if any(map(nn.parameter.is_lazy, held)):
        raise RuntimeError("a forward pass would initialise its lazy modules")
    example = _cloned(example)
    args, kwargs = _arguments(model, example)
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            preserve_rng.preserved(gpus={it.device.index for it in held if it.device.index is not None})
        )
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(torch.no_grad())
        # Under autocast, a weight that is cast without grad would stay in the cache, and get none in this step.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for path, module in modules.items():
            if isinstance(module, torch.jit.ScriptModule):
                raise RuntimeError("TorchScript cannot be watched")
            stack.enter_context(_borrowed(module))
            stack.callback(module.register_forward_pre_hook(watcher.entering(path)).remove)
            stack.callback(module.register_forward_hook(watcher.leaving).remove)
        for tensor in _tensors(example):
            watcher.add(None, "input", [], [tensor])
        with watcher:
            result = model(*args, **kwargs)
        for tensor in _tensors(result):
            watcher.add(None, "output", watcher.sources([tensor]), [tensor])


def _arguments(model: nn.Module, example: Any) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    """A tuple, list or mapping is spread over `forward`'s parameters, unless it only fits as one argument."""
    args, kwargs = ((), example) if isinstance(example, Mapping) else (example, {})
    if isinstance(example, Mapping | tuple | list):
        with contextlib.suppress(TypeError):
            inspect.signature(model.forward).bind(*args, **kwargs)
            return tuple(args), kwargs
    return (example,), {}


@contextlib.contextmanager
def _borrowed(module: nn.Module) -> Iterator[None]:
    """In evaluation mode and with copies of its buffers. Afterwards every attribute is the object that it was."""
    state = vars(module)
    before = dict(state)
    try:
        state.update(training=False, _buffers=_cloned(module._buffers))
        yield
    finally:
        state.clear()
        state.update(before)


def _cloned(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, Mapping):
        return {name: _cloned(item) for name, item in value.items()}
    return type(value)(map(_cloned, value)) if type(value) in (list, tuple) else value


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [tensor for item in items for tensor in _tensors(item)]


def _shapes(tensors: list[torch.Tensor]) -> list[list[int]]:
    return [list(tensor.shape) for tensor in tensors if not tensor.is_nested]


class _Watcher(TorchFunctionMode):
    """Notes each operation on something that came from the input, and the module that it ran in."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[tuple[str | None, str, list[int], list[list[int]]]] = []
        self.outputs: dict[str, list[list[int]]] = {}
        self._running: list[str] = [""]
        self._makers: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}

    def entering(self, path: str) -> Any:
        return lambda *_: self._running.append(path)

    def leaving(self, module: nn.Module, inputs: Any, output: Any) -> None:
        self.outputs[self._running.pop()] = _shapes(_tensors(output))

    def sources(self, tensors: list[torch.Tensor]) -> list[int]:
        """The nodes that made these tensors. The weak reference is checked because a freed tensor's id is reused."""
        found = ((self._makers.get(id(tensor)), tensor) for tensor in tensors)
        return list(dict.fromkeys(maker[1] for maker, tensor in found if maker and maker[0]() is tensor))

    def add(self, path: str | None, operation: str, sources: list[int], results: list[torch.Tensor]) -> None:
        if len(self.nodes) == GRAPH_NODES:
            raise RuntimeError(f"it runs more than {GRAPH_NODES} operations")
        if operation != "output":
            self._makers.update({id(tensor): (weakref.ref(tensor), len(self.nodes)) for tensor in results})
        self.nodes.append((path, operation, sources, _shapes(results)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if "max_norm" in kwargs and func in (nn.functional.embedding, nn.functional.embedding_bag):
            kwargs["max_norm"] = None  # it would rescale the weights in place
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "call")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", name)
        results = _tensors(args[0] if name == "__setitem__" else result)
        if results and (sources := self.sources(_tensors((args, kwargs)))):
            self.add(self._running[-1], name.strip("_"), sources, results)
        return result
