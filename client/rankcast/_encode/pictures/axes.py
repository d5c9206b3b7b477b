"""Which axis is which. Everything here works on shapes alone."""

from functools import lru_cache

from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures


@lru_cache(maxsize=1024)
def settle(
    shape: tuple[int, ...], mode: str, video: bool, given: str | None, remembered: str | None
) -> tuple[str, pictures.Sizes]:
    if given is None:
        found = candidates(shape, mode, video)
        given = remembered if remembered in found else found[0]
    return given, pictures.measure(shape, given, video)


def candidates(shape: tuple[int, ...], mode: str, video: bool) -> list[str]:
    """The layouts that fit this shape, the likeliest first."""
    axes = len(shape) - video
    if not 2 <= axes <= 4:
        usual = "T,C,H,W or N,T,C,H,W" if video else "H,W or C,H,W or N,C,H,W"
        more = ", or name the axes with layout" + (
            "" if video else " ('NCDHW' for a volume, 'NHWKC' for views), or use run.video"
        )
        raise InvalidRecord(f"its shape is {shape}; pass {usual}" + (more if axes > 4 else " as the second argument"))
    time = "T" * video
    if axes == 2:
        return [time + "HW"]
    flat = mode in pictures.FLAT_MODES
    counts = (1,) if flat else (2,) if mode in pictures.FLOW_MODES else (1, 3, 4)
    lead = "N" * (axes == 4) + time
    found = [lead + "CHW"] if shape[-3] in counts else []
    if shape[-1] in counts:
        return [*found, lead + "HWC"]
    is_grey_batch = axes == 3 and (flat or (mode == "rgb" and not video))
    return [*found, f"N{time}HW" if is_grey_batch else lead + "CHW"]


def of_item(shape: tuple[int, ...], mode: str, video: bool, given: str | None) -> str:
    """The layout of one item of a list. In a video, an item whose layout has no T is a frame."""
    if given is not None:
        # The list itself may stand for the layout's first axis.
        return given[1:] if len(given) == len(shape) + 1 and given[0] in "NT" else given
    is_one_image = len(shape) == 2 or (len(shape) == 3 and candidates(shape, mode, False)[0] != "NHW")
    if video and not is_one_image:
        return candidates(shape, mode, True)[0]
    layout = candidates(shape, mode, False)[0]
    return "CHW" if layout == "NHW" and mode == "rgb" else layout


@lru_cache(maxsize=1024)
def check_grid(
    sizes: tuple[pictures.Sizes, ...], dtype: str, mode: str, nrow: int | str, padding: int, scale: float, video: bool
) -> None:
    """Refuse arrays that do not suit the mode, or that make too large a picture."""
    tiles = [pictures.tiles_per_sample(size.channels, dtype, mode) for size in sizes]
    heights, widths = zip(*(size.cell(scale) for size in sizes), strict=True)
    rows, columns = pictures.arrange(sum(size.samples for size in sizes), max(tiles), nrow)
    height, width = pictures.grid_size(rows, columns, (max(heights), max(widths)), padding)
    all_tiles = sum(size.samples * size.views * count for size, count in zip(sizes, tiles, strict=True))
    pictures.check_extent(height, width, all_tiles, max(size.frames for size in sizes) if video else None)
