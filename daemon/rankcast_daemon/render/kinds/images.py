"""A grid of images, as a PNG."""

from dataclasses import replace

from rankcast_daemon.render.codecs import png
from rankcast_daemon.render.draw import grid, places, samples
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import File, Rendered


def render(parts: Parts) -> Rendered:
    plan, found, failures = grid.gather(parts, samples.read)
    canvas = grid.draw(plan, found)
    tiles, extras = canvas.tiles(found), {}
    data = canvas.data | places.of_ranks(parts, tiles) | places.of_boxes(tiles)
    if "boxes" in data:  # for a sink that draws them itself
        plain = grid.draw(plan, [replace(sample, boxes={}) for sample in found])
        extras["plain"] = File(".png", png.encode(plain.pixels[0]))
    file = File(".png", png.encode(canvas.pixels[0]))
    return Rendered("image", data, file, extras, plan.options.path, canvas.hints, failures)
