"""One sheet of a step's pictures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image, ImageDraw, PngImagePlugin

from rankcast_core import limits
from rankcast_core.schema.pictures import arrange, check, grid_size
from rankcast_daemon.render.codecs import png
from rankcast_daemon.render.draw import captions, fonts
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import File, Rendered

_SIDE = 512
_GAP = 8
_FONT = 20
_SHEET = 24
_CELL = (44, 44, 48)


def render(parts: Parts, step: int, logged: Mapping[str, Path]) -> Rendered:
    """`logged` has each key's PNG or GIF, of which the first frame is shown. The last call's options choose keys."""
    keys, path = map(parts[-1][1].options.get, ("keys", "path"))
    found = [key for key in (sorted(logged) if keys is None else keys) if key in logged]
    if not found:
        raise ValueError(f"none of its pictures was logged at step {step}; log them at the same step")
    name = None if path is None else check("path", path)
    strip = captions.fit(found, _SIDE, _FONT)
    cell = _SIDE + strip.height, _SIDE
    rows, columns = arrange(len(found) + 1, 1, "square")
    height, width = grid_size(rows, columns, cell, _GAP)
    if height * width > limits.PICTURE_PIXELS:
        raise ValueError(f"a sheet of {len(found)} pictures is past the limit of 256 megapixels; choose some with keys")
    sheet = np.full((height, width, 3), _SHEET, np.uint8)
    hints, shown = strip.hints, []
    for index, key in enumerate([*found, None]):  # the last tile names the step
        top, left = _GAP + index // columns * (cell[0] + _GAP), _GAP + index % columns * (cell[1] + _GAP)
        if key is None:
            tile = _notice(f"step {step}", 64)
        else:
            sheet[top + _SIDE : top + cell[0], left : left + _SIDE] = strip.draw(key, _SHEET)
            try:
                tile = _thumbnail(logged[key])
                shown.append(key)
            except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
                tile = _notice("cannot be read", 32)
                hints["unreadable"] = f"the picture of {key!r} cannot be read ({error}); check the run folder's disk"
        sheet[top : top + _SIDE, left : left + _SIDE] = np.asarray(tile)
    data = {"width": width, "height": height, "keys": shown}
    return Rendered("image", data, File(".png", png.encode(sheet)), path=name, hints=hints)


def _thumbnail(file: Path) -> Image.Image:
    # Not Image.open: it would try every format, and refuse sizes that are within our own limit.
    with open(file, "rb") as stream:
        reader = GifImagePlugin.GifImageFile if stream.peek(3).startswith(b"GIF") else PngImagePlugin.PngImageFile
        source = reader(stream)
        if source.width * source.height > limits.PICTURE_PIXELS:
            raise ValueError("it is past the limit of 256 megapixels")
        source.load()
    image = source if source.mode in ("RGB", "RGBA") else source.convert("RGB")
    factor = _SIDE / max(image.size)
    size = max(1, round(image.width * factor)), max(1, round(image.height * factor))
    image = image.resize(size, Image.Resampling.NEAREST if factor >= 3 else Image.Resampling.LANCZOS, reducing_gap=3)
    tile = Image.new("RGB", (_SIDE, _SIDE), _CELL)
    tile.paste(image, ((_SIDE - size[0]) // 2, (_SIDE - size[1]) // 2), image if image.mode == "RGBA" else None)
    return tile


def _notice(text: str, size: int) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE), _CELL)
    font = fonts.font_for(text, min(size, 800 // len(text)))
    ImageDraw.Draw(tile).text((_SIDE // 2, _SIDE // 2), text, "white", font, anchor="mm")
    return tile
