"""Markdown as a tree that `assets/text.js` builds node by node, so that no logged text is ever parsed as HTML.

A node is a string, or a list of a tag, perhaps its attributes, and its children.
"""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MAY_HAVE_MARKUP = re.compile(r"[\\`*_~|#>\[&]|^\s*([-+=]|\d+[.)])|^( {4}|\t)", re.MULTILINE)
_SAFE_ADDRESS = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_DEEPEST = 40


def tree(text: str) -> list[Any] | None:
    """None for a text that has no markup. Raw HTML, and links that are not to the web or to mail, stay as typed."""
    if not _MAY_HAVE_MARKUP.search(text):
        return None
    root: list[Any] = []
    _grow([root], _parser().parse(text))
    return None if all(block[0] == "p" for block in root) and _words(root) == text.split() else root


def _words(paragraphs: list[Any]) -> list[str]:
    """An empty list if they hold anything but text."""
    is_text = all(type(part) is str for block in paragraphs for part in block)
    return " ".join("".join(block[1:]) for block in paragraphs).split() if is_text else []


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # Most runs log no Markdown, and every run has this exporter.

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.validateLink = lambda url: bool(_SAFE_ADDRESS.match(url))  # type: ignore[method-assign]
    return parser


def _grow(open_nodes: list[list[Any]], tokens: Sequence["Token"]) -> None:
    for token in tokens:
        parent = open_nodes[-1]
        if token.nesting < 0:
            open_nodes.pop()
        elif token.nesting > 0:
            # A tight list's paragraphs are hidden. Emphasis has no depth limit of its own, but JSON has.
            if token.hidden or len(open_nodes) > _DEEPEST:
                open_nodes.append(parent)
            else:
                parent.append(node := [token.tag, *([token.attrs] if token.attrs else [])])
                open_nodes.append(node)
        elif token.type == "inline":
            _grow(open_nodes, token.children or ())
        elif token.type == "image":  # Showing it would tell its server who reads the page.
            parent.append(["a", {"href": token.attrs["src"]}, token.content or token.attrs["src"]])
        elif token.type in ("fence", "code_block"):
            parent.append(["pre", token.content.removesuffix("\n")])
        elif token.type == "code_inline":
            parent.append(["code", token.content])
        elif token.type == "hr":
            parent.append(["hr"])
        elif text := "\n" if token.type in ("softbreak", "hardbreak") else token.content:
            parent.append(text)
