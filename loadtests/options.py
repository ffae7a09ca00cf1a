"""Options that keep a load test within bounds."""

import argparse
from collections.abc import Callable
from typing import TypeVar

Number = TypeVar("Number", int, float)


def between(least: Number, most: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = type(least)(text)
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
        return value

    return number


def add_scale(parser: argparse.ArgumentParser, what: str = "the nodes and the pods") -> None:
    parser.add_argument("--scale", type=between(0.002, 4.0), default=1.0, help=f"multiplies {what}")
