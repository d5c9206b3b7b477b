"""A model's graph as TensorBoard's GraphDef, and its modules as a table.

The parcel's options are `modules`, as [path, class, parameters, output shapes], `nodes`, as
[module path, operation, indexes of earlier nodes, output shapes], `trainable`, and a `note` if it was not traced.
"""

import re
from collections import Counter
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema.pictures import GRAPH_NODES
from rankcast_daemon.render.parts import Parts, printable, read_each
from rankcast_daemon.render.result import File, Rendered

_ROWS = 2000
_NAME = 300


def render(parts: Parts) -> Rendered:
    """Ranks hold copies of one model, so the first good part is the one shown."""
    found, failures = read_each(parts, _read)
    summary, content, note = found[0]
    hints = {"trace": note} if note else {}
    return Rendered("graph", {"text": summary}, File(".pb", content), hints=hints, failures=failures)


def _read(parcel: Parcel) -> tuple[str, bytes, str]:
    modules, nodes = parcel.options["modules"], parcel.options["nodes"]
    if not 0 < len(modules) <= GRAPH_NODES or len(nodes) > GRAPH_NODES:
        raise ValueError("too many modules or nodes, or none")
    classes = {printable(path, _NAME): printable(name, 100) for path, name, *_ in modules}
    note = printable(parcel.options.get("note", ""), 1000)
    summary = _summary(modules, int(parcel.options["trainable"]))
    return summary + (f"\nNote: {note}" if note else ""), _graph_def(classes, nodes or _tree(classes)), note


def _tree(classes: dict[str, str]) -> list[Any]:
    """A node for each module with no children. There are no edges, because the order of calls is not known."""
    parents = {path.rpartition(".")[0] for path in classes if path}
    return [(path, name, [], []) for path, name in classes.items() if path not in parents]


def _graph_def(classes: dict[str, str], nodes: list[Any]) -> bytes:
    graph = GraphDef()
    graph.versions.producer = 22
    used: Counter[str] = Counter()
    names: list[str] = []
    for path, operation, inputs, shapes in nodes:
        node = graph.node.add(op=printable(operation, 100))
        name = f"{node.op}s/{node.op}" if path is None else f"{_scope(classes, path)}/{_safe(node.op)}"
        used[name] += 1
        node.name = name if used[name] == 1 else f"{name}.{used[name]}"
        node.input.extend(names[index] for index in inputs)
        for shape in shapes:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in shape])
        names.append(node.name)
    return bytes(graph.SerializeToString(deterministic=True))


def _scope(classes: dict[str, str], path: str) -> str:
    """Such as `Net/Sequential[body]/Conv2d[0]`, which TensorBoard shows as nested boxes."""
    path = printable(path, _NAME)
    parts = path.split(".") if path else []
    steps = [f"{classes.get('.'.join(parts[: depth + 1]), '')}[{part}]" for depth, part in enumerate(parts)]
    return "/".join(map(_safe, [classes.get("", "model"), *steps]))


def _safe(name: str) -> str:
    """TensorBoard gives `/`, `:` and `^` meanings of their own."""
    return re.sub(r"[^\w\[\]-]", "_", name) or "_"


def _summary(modules: list[Any], trainable: int) -> str:
    deepest = max(path.count(".") for path, *_ in modules) + 1
    while deepest > 1 and sum(path.count(".") < deepest for path, *_ in modules) > _ROWS:
        deepest -= 1
    shown = [module for module in modules if module[0].count(".") < deepest][:_ROWS]
    rows = [("Module", "Output", "Parameters")]
    for path, name, count, shapes in shown:
        label = "  " * (path.count(".") + 1) + f"{path.rpartition('.')[2]}: {name}" if path else name
        output = ", ".join("×".join(str(int(size)) for size in shape[:8]) or "scalar" for shape in shapes[:4])
        rows.append((label[:100], output[:100], f"{int(count):,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{label:{widths[0]}}  {output:{widths[1]}}  {count:>{widths[2]}}" for label, output, count in rows]
    if len(shown) < len(modules):
        lines.append(f"... and {len(modules) - len(shown):,} more modules")
    return "\n".join([*lines, "", f"{int(modules[0][2]):,} parameters, {trainable:,} of them trainable"])
