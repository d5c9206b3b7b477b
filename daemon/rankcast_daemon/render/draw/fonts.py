"""A font for a text: Pillow's own for ASCII, so that such pictures are alike everywhere, else the system's best."""

import os
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
)
_WIDE_COVERAGE = ("dejavusans.", "notosans-regular", "notosanscjk", "arial unicode", "wqy", "droidsansfallback")
_STYLED = ("bold", "italic", "oblique", "light", "thin", "black", "medium", "condensed", "narrow")
_MOST_FONTS = 400
_UNASSIGNED = "\U0010ffff"


def cleaned(text: str) -> str:
    """Composed, and without the characters that no font draws. Line breaks stay."""
    text = unicodedata.normalize("NFC", text)
    return "".join(" " if c != "\n" and unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def font_for(text: str, size: int) -> Font:
    return _load(_choose(_needed(text))[0], size)


def hints(texts: list[str]) -> dict[str, str]:
    for text in texts:
        if missing := _choose(_needed(text))[1]:
            cure = "install one where the daemon runs, such as Noto Sans or Noto Sans CJK"
            return {"font": f"no one font has all of a caption's characters, so {missing[:8]!r} show as boxes; {cure}"}
    return {}


def _needed(text: str) -> str:
    return "" if text.isascii() else "".join(sorted(c for c in set(text) if unicodedata.category(c)[0] not in "CZ"))


@lru_cache(maxsize=1024)
def _choose(characters: str) -> tuple[str | None, str]:
    """The font file that lacks the fewest of these, and those that it lacks."""
    best: tuple[str | None, str] = None, "".join(c for c in characters if not c.isascii())
    for path in _installed() if best[1] else ():
        missing = _lacking(path, characters)
        if len(missing) < len(best[1]):
            best = path, missing
        if not missing:
            break
    return best


def _lacking(path: str, characters: str) -> str:
    try:
        font = ImageFont.truetype(path, 12, layout_engine=ImageFont.Layout.BASIC)
        box = bytes(font.getmask(_UNASSIGNED))
        return "".join(c for c in characters if bytes(font.getmask(c)) == box)
    except (OSError, ValueError, ImportError):  # a bitmap font, a damaged file, or a Pillow without FreeType
        return characters


@cache
def _installed() -> list[str]:
    def order(path: Path) -> tuple[int, bool, str]:
        name = path.name.lower()
        rank = next((index for index, start in enumerate(_WIDE_COVERAGE) if name.startswith(start)), 99)
        return rank, "sans" not in name, name

    files = (path for folder in _FOLDERS for path in Path(os.path.expanduser(folder)).rglob("*.[ot]t[fc]"))
    found = [path for path in files if not any(style in path.name.lower() for style in _STYLED)]
    return [str(path) for path in sorted(found, key=order)[:_MOST_FONTS]]


@lru_cache(maxsize=32)
def _load(path: str | None, size: int) -> Font:
    return ImageFont.load_default(size) if path is None else ImageFont.truetype(path, size)
