"""Fixed colours: for class ids, for heatmaps, and for what has no value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.schema.pictures import NAN_CLASS

Pixels = NDArray[np.uint8]
"""H,W,C with 1, 3 or 4 channels, in any memory order."""

NAN = (255, 0, 255)
IGNORED = (200, 200, 200)

_FIRST_COLOURS = (
    "26262e e8382f 2f8fe8 3dbe4b ffc61a 9457d6 18d1c8 ff8420 f58fc2 a5e036 8c5a36"
    "2640b8 0f7a5c fff3a0 96173f a6d4ff 7d8a1a ffbf94 56307d b0f5cb 5c7a8a"
)
_FIRST_IDS = np.frombuffer(bytes.fromhex(_FIRST_COLOURS), np.uint8).reshape(-1, 3)

# Viridis, by Nathaniel Smith, Stéfan van der Walt and Eric Firing (CC0).
_VIRIDIS = (
    "44015444025645045745055946075a46085c460a5d460b5e470d60470e6147106347116447136548146748166848176948186a481a6c"
    "481b6d481c6e481d6f481f70482071482173482374482475482576482677482878482979472a7a472c7a472d7b472e7c472f7d46307e"
    "46327e46337f463480453581453781453882443983443a83443b84433d84433e85423f85424086424186414287414487404588404688"
    "3f47883f48893e49893e4a893e4c8a3d4d8a3d4e8a3c4f8a3c508b3b518b3b528b3a538b3a548c39558c39568c38588c38598c375a8c"
    "375b8d365c8d365d8d355e8d355f8d34608d34618d33628d33638d32648e32658e31668e31678e31688e30698e306a8e2f6b8e2f6c8e"
    "2e6d8e2e6e8e2e6f8e2d708e2d718e2c718e2c728e2c738e2b748e2b758e2a768e2a778e2a788e29798e297a8e297b8e287c8e287d8e"
    "277e8e277f8e27808e26818e26828e26828e25838e25848e25858e24868e24878e23888e23898e238a8d228b8d228c8d228d8d218e8d"
    "218f8d21908d21918c20928c20928c20938c1f948c1f958b1f968b1f978b1f988b1f998a1f9a8a1e9b8a1e9c891e9d891f9e891f9f88"
    "1fa0881fa1881fa1871fa28720a38620a48621a58521a68522a78522a88423a98324aa8325ab8225ac8226ad8127ad8128ae8029af7f"
    "2ab07f2cb17e2db27d2eb37c2fb47c31b57b32b67a34b67935b77937b87838b9773aba763bbb753dbc743fbc7340bd7242be7144bf70"
    "46c06f48c16e4ac16d4cc26c4ec36b50c46a52c56954c56856c66758c7655ac8645cc8635ec96260ca6063cb5f65cb5e67cc5c69cd5b"
    "6ccd5a6ece5870cf5773d05675d05477d1537ad1517cd2507fd34e81d34d84d44b86d54989d5488bd6468ed64590d74393d74195d840"
    "98d83e9bd93c9dd93ba0da39a2da37a5db36a8db34aadc32addc30b0dd2fb2dd2db5de2bb8de29bade28bddf26c0df25c2df23c5e021"
    "c8e020cae11fcde11dd0e11cd2e21bd5e21ad8e219dae319dde318dfe318e2e418e5e419e7e419eae51aece51befe51cf1e51df4e61e"
    "f6e620f8e621fbe723fde725"
)
HEAT = np.frombuffer(bytes.fromhex(_VIRIDIS), np.uint8).reshape(256, 3)


def of_ids(ids: NDArray[Any]) -> Pixels:
    """A colour for each integer, on a new last axis. It depends on the id alone."""
    if ids.size and ids.min() >= 0 and ids.max() < len(_FIRST_IDS):
        return _FIRST_IDS.take(ids.astype(np.intp), axis=0)
    # Irrational steps in hue, saturation and value keep neighbouring ids far apart.
    steps = np.array([0x9E3779B97F4A7C15, 0xC13FA9A902A6328F, 0x91E10DA5C79E7B1D], np.uint64)
    unique, places = np.unique(ids, return_inverse=True)
    hue, saturation, value = ((unique.astype(np.uint64)[:, None] * steps >> np.uint64(40)) / 2**24).T
    colours = from_hsv(hue, 0.4 + 0.5 * saturation, 0.55 + 0.43 * value)
    first = (unique >= 0) & (unique < len(_FIRST_IDS))
    colours[first] = _FIRST_IDS[unique[first].astype(np.intp)]
    colours[unique < 0] = IGNORED
    colours[unique == NAN_CLASS] = NAN
    return colours[places.reshape(ids.shape)]


def from_hsv(hue: NDArray[Any], saturation: NDArray[Any] | float, value: NDArray[Any]) -> Pixels:
    """All three are in 0 to 1."""
    channels = []
    for offset in (5, 3, 1):
        sector = (offset + hue * 6) % 6
        channels.append(value * (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1)))
    return np.asarray(np.stack(channels, axis=-1) * 255 + 0.5001, np.uint8)


def bright(count: int, first_hue: float = 0) -> list[tuple[int, ...]]:
    """Colours for marks, each far in hue from its neighbours."""
    hues = (first_hue + np.arange(count) * (5**0.5 - 1) / 2) % 1
    return list(map(tuple, from_hsv(hues, 0.85, np.ones_like(hues)).tolist()))


def ink_on(background: tuple[int, ...]) -> tuple[int, int, int]:
    """Black or white, whichever reads better."""
    red, green, blue = background[:3]
    return (0, 0, 0) if 0.3 * red + 0.59 * green + 0.11 * blue > 135 else (255, 255, 255)


def mark_nan(pixels: Pixels, missing: NDArray[np.bool_] | None) -> Pixels:
    if missing is not None:
        if pixels.shape[-1] == 1:
            pixels = pixels.repeat(3, axis=-1)
        pixels[missing] = (*NAN, 255)[: pixels.shape[-1]]
    return pixels
