"""Event files and W&B logs made record by record, for shapes that the installed writers do not produce."""

import hashlib
import io
import json
import struct
import zlib

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from rankcast import read
from rankcast_daemon.cli import main

BEGAN = 1_700_000_000


def load(source, destination, *options):
    return main(["import", str(source), str(destination), *options])


def curve(run_dir, key="loss"):
    return [(point.step, point.value) for point in read(run_dir).scalars(key)]


def runs_in(root):
    return sorted(path.parent.relative_to(root).as_posix() for path in root.rglob("run.json"))


def fingerprint(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_ctime_ns) for path in files}


def picture(grey, format="PNG"):
    Image.fromarray(np.full((4, 6, 3), grey, np.uint8)).save(file := io.BytesIO(), format)
    return file.getvalue()


def summary(step, **value):
    return Event(wall_time=BEGAN + 1 + step, step=step, summary={"value": [value]})


def scalars(steps, tag="loss", plus=0):
    return [summary(step, tag=tag, simple_value=step + plus) for step in steps]


def restart(step):
    return Event(wall_time=BEGAN, step=step, session_log={"status": SessionLog.START})


def event_file(folder, events, number=0):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{BEGAN + number}.host"
    with open(path, "wb") as file:
        for event in [Event(wall_time=BEGAN + number, file_version="brain.Event:2"), *events]:
            RecordWriter(file).write(event.SerializeToString())
    return path


def items(mapping):
    return [{"key": key, "value_json": json.dumps(value)} for key, value in mapping.items()]


def row(step, **values):
    """As clients before 0.17 wrote it: one item for each top-level name."""
    return {"history": {"item": items(values | {"_step": step, "_timestamp": BEGAN + step})}}


def wandb_log(folder, records):
    from wandb.proto.wandb_internal_pb2 import Record

    content = bytearray(b":W&B\xe1\xbe\0")
    for fields in [{"header": {}}, {"run": {"run_id": "abc", "start_time": {"seconds": BEGAN}}}, *records]:
        rest, is_first = Record(**fields).SerializeToString(), True
        while rest:
            if (room := 32768 - len(content) % 32768) < 7:
                content += bytes(room)
                continue
            part, rest = rest[: room - 7], rest[room - 7 :]
            kind = (2 if is_first else 3) if rest else (1 if is_first else 4)
            content += struct.pack("<IHB", zlib.crc32(bytes([kind]) + part), len(part), kind) + part
            is_first = False
    (folder / "files/media/images").mkdir(parents=True, exist_ok=True)
    (path := folder / "run-abc.wandb").write_bytes(content)
    return path
