"""Showing users' text on a terminal, which a logged escape sequence must not drive."""


def printable(line: str) -> str:
    """With each character that cannot be printed, line breaks included, as its Python escape."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
