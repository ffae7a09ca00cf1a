"""Names what an editor or a web page left in YAML, which the parser's own errors do not."""


def slip_at(text: str, line: int) -> str:
    """Return a clause to add to the syntax error at this line, counted from 1, or nothing. It never quotes the text."""
    wrong = "".join(text.split("\n", line)[line - 1 : line]).lstrip(" ")
    if wrong.startswith("\t"):
        return "; indent with spaces, not tabs"
    if wrong.startswith("```"):
        return "; remove the Markdown fence"
    return "; the file has no-break spaces, which YAML does not take for spaces" if "\xa0" in text else ""
