"""Masking what looks like a key, a token or a password, in text that is stored or leaves the host."""

import re
from collections.abc import Sequence

MASK = "***"
_SHAPES = re.compile(
    r"(?P<commit>(?i:commit|revision|\brev|sha1?|hash)[\s=:'\"]{1,4}[0-9a-f]{40}\b)"  # it has a W&B key's shape
    r"|wandb_v1_\w+|\b(hf|gh[pousr]|github_pat)_\w{16,}|\b(sk|xox[a-z]|glpat)-[\w-]{16,}|\b(AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|\bAIza[\w-]{35}|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\b[0-9a-f]{40}\b|(?<=://)[^/\s]+(?=@)"
)
_AFTER_A_LEAD = re.compile(
    r"(\bbearer\s+(?=[\w.~+/=-]{8})|\bauthorization['\"]?[:=]\s*['\"]?(?:basic|token)\s+"
    r"|://(?:[\w.-]*\.)?(?:web)?hooks?\.[\w.:-]+/|://[\w.:-]+(?:/[\w.-]+){0,4}/(?:web)?hooks?/|/bot(?=\d+:))[^\s'\"]+",
    re.IGNORECASE,
)
_NAME = (
    r"[\w.-]{0,64}?(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|webhook(?:[_.-]?url)?|signature"
    r"|(?<![a-z])(?:auth|pwd|sig))"
)
_OPTION = re.compile(rf"(-{_NAME})|[+~-]*({_NAME})=(.+)", re.IGNORECASE | re.DOTALL)
_NAMED = re.compile(
    rf"(?<![\w.-])(?P<query>(?<=[?&]))?(?P<dash>-)?(?P<name>{_NAME})"
    r"(?P<link>['\"]?[ ]?[=:][ ]*|(?(dash)[ ]+(?!--)|(?!)))"
    r"(?P<value>'[^'\n]*'|\"[^\"\n]*\"|(?(query)[^\s&'\"]+|[^\s'\"]+))",
    re.IGNORECASE,
)
_OF_A_TOKENIZER = re.compile(r"(?<![a-z])(pad|[be]os|unk|sep|cls|mask|start|end|stop|per|max|next|image)[_-]token$")
_SURELY_A_KEY = re.compile(r"(api|access|secret|private|auth|account|license|wandb|openai)[_.-]?key$")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+=-]{12,}")


def mask(text: str) -> str:
    """`--api-key abc` gives `--api-key ***`. `--max-tokens 512` and `--sort-key loss` stay as they are."""
    text = _NAMED.sub(_mask_named, _AFTER_A_LEAD.sub(rf"\1{MASK}", text))
    return _SHAPES.sub(lambda found: found["commit"] or MASK, text)


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    """As `mask`, for a command line, in which a value may hold spaces and quotes."""
    masked = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, pair = _OPTION.fullmatch(before), _OPTION.fullmatch(argument)
        if option and option[1] and not argument.startswith("--") and _is_secret(before, argument):
            masked.append(MASK)
        elif pair and pair[2] and _is_secret(pair[2], pair[3]):
            masked.append(argument[: pair.start(3)] + MASK)
        else:  # only the option before it tells a commit from a key
            is_commit = (found := _SHAPES.search(f"{before[-16:]} {argument}")) and found["commit"]
            masked.append(argument if is_commit and len(argument) == 40 else mask(argument))
    return masked


def _mask_named(found: re.Match[str]) -> str:
    lead, value = found[0].removesuffix(found["value"]), found["value"]
    is_prose = found["name"].lower() in ("token", "signature") and found["link"].startswith(":")  # a parser's error
    if found["query"] is not None or _is_secret("key" if is_prose else found["name"], value.strip("'\"")):
        return lead + (value[0] + MASK + value[0] if value[0] in "'\"" else MASK)
    return lead + (mask(value) if len(value) < 256 else MASK)


def _is_secret(name: str, value: str) -> bool:
    """Most things that are called a key are the names of metrics or columns."""
    if (name := name.lower()).endswith("key"):
        return bool(_SURELY_A_KEY.search(name) or _RANDOM.match(value))
    return not _OF_A_TOKENIZER.search(name)
