"""Errors that the person at the keyboard can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Its message names what is wrong and why. The command line prints it as one line, with no traceback."""


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest right one, or all of them when none is near."""
    by_letters = {_letters(name): name for name in names}
    letters = _letters(wrong)
    near = (
        get_close_matches(letters, by_letters, n=1, cutoff=0.7)
        or [known for known in by_letters if len(letters) > 2 and letters in known]
        or get_close_matches(letters, by_letters, n=1, cutoff=0.6)
    )
    return f"did you mean {by_letters[near[0]]}?" if near else f"choose from {', '.join(by_letters.values())}"


def _letters(name: str) -> str:
    # The prefix that all variables share would make any two of them look alike.
    return "".join(filter(str.isalnum, name.removeprefix("ROUSE_").lower()))
