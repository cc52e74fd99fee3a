"""The types of the flags' values."""

import argparse
import math
import re
from typing import Any


def count(least: int) -> Any:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected an integer from {least} up, got {text!r}")
        return int(text)

    return parse


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"expected a finite number, got {text!r}")
    return value


def size(text: str) -> int:
    """Bytes, from text such as 4GB, 1.5G or 512MiB."""
    found = re.fullmatch(r"(?i)([0-9]+\.?[0-9]*) ?([kmgt])(i?)b?", text.strip())
    if found is None:
        raise argparse.ArgumentTypeError(f"expected a size such as 4GB or 1500MB, got {text!r}")
    return int(
        float(found[1]) * (1024 if found[3] else 1000) ** (1 + "kmgt".index(found[2].lower()))
    )


def direction(text: str) -> str | list[float]:
    return [number(part) for part in text.split(",")] if "," in text else text
