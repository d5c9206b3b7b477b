"""Seeded damage, to bytes and to decoded values."""

AWKWARD = [
    *(None, True, 0, 1, -1, 2**31, 2**53, 2**63 - 1, -(2**63), 2**64 - 1),
    *(0.0, -1.5, 1e308, float("nan"), float("inf")),
    *("", "x", "open", "../up", "\0", "é" * 600, "\udcff"),
    *([], [0], [[]], [[0, 0]], [None] * 3, {}, {"": {}}, {"x": 1.0}, {"files": {"x": [1]}}),
]
_HEADERS = [
    b"\xdd\xff\xff\xff\xff",
    b"\xdf\x7f\xff\xff\xff",
    b"\xc6\x7f\xff\xff\xff",
    b"\xdc\xff\xff" * 40,
    b"[" * 5000,
]


def damage_bytes(rng, data, within=None):
    """Flip, overwrite, cut or repeat a few stretches, each starting in `within` if that is given."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.choice(within or range(len(data) + 1))
        choice = rng.random()
        if choice < 0.5 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif choice < 0.85:
            patch = rng.choice([rng.randbytes(rng.randint(1, 8)), bytes(8), b"\xff" * 8, rng.choice(_HEADERS)])
            data[at : at + len(patch)] = patch
        elif choice < 0.93:
            del data[at:]
        else:
            data[at:at] = data[at : at + rng.randint(1, 50)]
    return bytes(data)


def damage_value(rng, value):
    """A copy with one item, at any depth, replaced or left out."""
    if not isinstance(value, list | tuple | dict) or not value or rng.random() < 0.05:
        return rng.choice(AWKWARD)
    copy = dict(value) if isinstance(value, dict) else list(value)
    place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[place]
    else:
        copy[place] = damage_value(rng, copy[place])
    return copy
