"""A grid of images, as a PNG."""

from __future__ import annotations

from rankcast_daemon.render import grid, png, samples
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import File, Rendered


def render(parts: Parts) -> Rendered:
    plan, found, failures = grid.gather(parts, samples.read)
    canvas = grid.draw(plan, found)
    file = File(".png", png.encode(canvas.pixels[0]))
    return Rendered("image", canvas.data, file, path=plan.options.path, hints=canvas.hints, failures=failures)
