"""Hearing of the end of each backward pass through a model.

Only parameters are hooked. A hook on a module would be traced by `torch.compile`, and pickled with the model.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any


class BackwardHooks:
    def __init__(self, on_end: Callable[[], None], on_compiled: Callable[[], None]) -> None:
        """`on_compiled` is called from a pass that compiled autograd runs, whose end cannot be heard."""
        self._torch, self._on_end, self._on_compiled = sys.modules["torch"], on_end, on_compiled
        self._handles: dict[int, Any] = {}
        self._reached: dict[int, None] | None = None
        """The parameters that got a gradient, until most of the hooks are taken off."""
        self._task = self._ended = -1

    def attach(self, parameters: Iterable[Any]) -> None:
        """Hook them all for one pass. That shows which few are enough, as each hook costs microseconds."""
        self.remove()
        self._reached = {}
        for parameter in parameters:
            if parameter.requires_grad and parameter.is_leaf:
                self._handles[id(parameter)] = parameter.register_post_accumulate_grad_hook(self.on_gradient)

    def remove(self, but: Iterable[int] = ()) -> None:
        for name in self._handles.keys() - set(but):
            self._handles.pop(name).remove()

    def on_gradient(self, parameter: Any) -> None:
        if self._reached is not None:
            self._reached[id(parameter)] = None
        if getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "in_compiled_autograd_region", False):
            self._on_compiled()
        elif (task := self._torch._C._current_graph_task_id()) not in (self._task, -1):
            self._task = task
            self.afterwards(self.on_task_end)

    def afterwards(self, call: Callable[[], None]) -> None:
        """Have it called when the pass ends, behind all that is queued so far, such as DDP's wait for its averages."""
        self._torch.autograd.Variable._execution_engine.queue_callback(call)

    def on_task_end(self) -> None:
        if (node := self._torch._C._current_autograd_node()) is not None:
            return self._await_outer_pass(node)
        if (task := self._torch._C._current_graph_task_id()) != self._ended:
            self._ended = task
            if reached := list(self._reached or ()):
                self._reached = None
                self.remove(but=[reached[0], reached[len(reached) // 2], reached[-1]])
            self._on_end()

    def _await_outer_pass(self, node: Any) -> None:
        """A reentrant checkpoint runs a pass of its own inside `node`. The node after it is in the real one."""

        def once(_: Any) -> None:
            handle.remove()
            self.afterwards(self.on_task_end)

        if following := next((it for it, _ in node.next_functions if it is not None), None):
            handle = following.register_prehook(once)
