"""A GPU for a torch that has none. Its tensors have real values, and its streams do their work only when waited for.

It models the order of a stream, copies to pinned and to ordinary memory, the caching allocator's reuse of freed memory,
and graph capture. It counts waits and copies, and notes which threads call it. It knows nothing of time or the driver.
"""

import contextlib
import functools
import threading
import weakref
from collections import deque

import torch
from torch.utils._pytree import tree_leaves, tree_map

from rankcast._process import device
from rankcast._stream import pinned
from rankcast_core import limits

aten = torch.ops.aten
_NEED_VALUES = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.nonzero, aten.masked_select}


class Hang(BaseException):
    """A wait that would never have ended."""


class Stream:
    def __init__(self, gpu):
        self.gpu, self.work, self.graph = gpu, deque(), None
        gpu.streams.append(self)

    def queue(self, work):
        self.gpu.note_call()
        (self.work if self.graph is None else self.graph.work).append(work)

    def run(self):
        with torch.inference_mode():
            while self.work:
                self.work.popleft()()

    def synchronize(self):
        gpu = self.gpu
        gpu.note_call()
        if capturing := [stream.graph for stream in gpu.streams if stream.graph]:
            capturing[0].is_spoiled = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if gpu.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        if gpu.is_stuck:
            raise Hang
        gpu.waits += 1
        self.run()

    def wait_stream(self, other):
        other.run()


class Graph:
    def __init__(self, gpu):
        self.gpu, self.work, self.is_spoiled = gpu, [], False

    def replay(self):
        self.gpu.current.work.extend(self.work)


class Memory:
    """Once it is freed, the stream that made it writes over it: at once, unless `record_stream` has named others."""

    def __init__(self, gpu, values):
        self.gpu, self.users = gpu, set()
        if gpu.current.graph is None:  # a graph keeps its memory
            weakref.finalize(self, self._free, gpu.current, self.users, values).atexit = False

    @staticmethod
    def _free(owner, users, values):
        # Python frees on whichever thread collects garbage, or has a frame in hand just as it returns.
        if threading.current_thread().name == "rankcast-cuda" and not owner.gpu.is_collecting:
            owner.gpu.note_call()
        if not users - {owner}:
            owner.work.append(functools.partial(values.fill_, 99))


class Tensor(torch.Tensor):
    """To torch's C++ it is on the CPU, so that indexing and autograd work. To Python it is on the GPU."""

    is_cuda, is_cpu = True, False
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, memory):
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype
        )
        tensor.values_, tensor.memory = values, memory
        return tensor

    @property
    def device(self):
        return self.memory.gpu.device

    def __repr__(self):
        return f"tensor({self.tolist()}, device='{self.device}')"

    def untyped_storage(self):
        return self.values_.untyped_storage()

    def data_ptr(self):
        return self.values_.data_ptr()

    def record_stream(self, stream):
        self.memory.gpu.note_call()
        self.memory.users.add(stream)

    def cpu(self):
        return torch.empty(self.shape, dtype=self.dtype).copy_(self.detach())

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        first = next(it for it in tree_leaves((args, kwargs)) if isinstance(it, cls))
        gpu = first.memory.gpu
        gpu.note_call()
        plain, options = tree_map(lambda it: it.values_ if isinstance(it, cls) else it, (args, kwargs or {}))
        work = functools.partial(op, *plain, **options)
        if op is aten.copy_.default and not isinstance(args[0], cls):
            gpu.copy_to_host(*plain)
            return args[0]
        if op._schema.is_mutable:
            gpu.current.queue(work)
            return args[0]
        if op.overloadpacket in _NEED_VALUES:
            gpu.current.synchronize()
        found = work()
        if not isinstance(tree_leaves(found)[0], torch.Tensor):
            return found
        if op.is_view and tree_leaves(found)[0].untyped_storage().data_ptr() == first.untyped_storage().data_ptr():
            with torch.inference_mode(first.is_inference()):
                return tree_map(lambda view: cls(view, first.memory), found)
        results = tree_map(lambda it: torch.full_like(it, 77), found)
        gpu.current.queue(lambda: [it.copy_(new) for it, new in zip(*map(tree_leaves, (results, work())), strict=True)])
        return tree_map(lambda it: cls(it, Memory(gpu, it)), results)


class Gpu:
    """It stands in for `torch.cuda` until `monkeypatch` is undone, and `tensor.cuda()` puts a tensor on it."""

    def __init__(self, monkeypatch):
        self.device, self.streams, self.threads = torch.device("cuda:0"), [], set()
        self.current = self.default = Stream(self)
        self.waits = self.copies = self.pins = 0
        self.sync_mode, self.is_stuck, self.is_collecting = "default", False, False
        self._pinned, self._empty = set(), torch.empty
        for name, stand_in in {
            "Stream": lambda: Stream(self),
            "CUDAGraph": lambda: Graph(self),
            "stream": self._stream,
            "graph": self._graph,
            "current_stream": self._current_stream,
            "is_current_stream_capturing": lambda: self._current_stream().graph is not None,
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
            "synchronize": self.finish,
            "_sleep": lambda cycles: None,
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(torch.accelerator, "current_stream", self._current_stream)
        monkeypatch.setattr(torch, "empty", self._pinning_empty)
        monkeypatch.setattr(torch.Tensor, "cuda", lambda it: Tensor(copy := it.clone(), Memory(self, copy)))
        monkeypatch.setattr(device, "test_of_use", lambda: lambda: True)
        monkeypatch.setattr(limits, "PINNED_BYTES", 16 << 20)
        monkeypatch.setattr(pinned, "of_size", functools.cache(pinned.Pinned))

    def on_collection(self, phase, _):
        self.is_collecting = phase == "start"

    def note_call(self):
        self.threads.add(threading.current_thread().name)

    def finish(self):
        """Do all the work there is, with nobody waiting."""
        for stream in self.streams:
            stream.run()

    def copy_to_host(self, target, source, non_blocking=False):
        self.copies += 1
        self.current.queue(lambda: target.copy_(source))
        if not (non_blocking and target.untyped_storage().data_ptr() in self._pinned):
            self.current.synchronize()

    def _current_stream(self, device=None):
        self.note_call()
        return self.current

    @contextlib.contextmanager
    def _stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextlib.contextmanager
    def _graph(self, graph):
        self.finish()
        with self._stream(stream := Stream(self)):
            stream.graph = graph
            try:
                yield
            finally:
                stream.graph = None
        if graph.is_spoiled:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def _pinning_empty(self, *size, pin_memory=False, **options):
        tensor = self._empty(*size, **options)
        if pin_memory:
            self.pins += 1
            self._pinned.add(tensor.fill_(1).untyped_storage().data_ptr())  # not zeros: nothing promises those
        return tensor
