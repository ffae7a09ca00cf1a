"""The examples of a tutorial or a guide, and a terminal in which to follow them.

A `yaml` block is a file, named in its first line. A `sh` block is commands that must succeed. In a `console` block,
each command must come to print the lines below it."""

import asyncio
import os
import re
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from markdown_it import MarkdownIt

from controlplane.sandbox.process import Process
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*DOCS.glob("tutorials/*.md"), *DOCS.glob("guides/*.md")])
VARYING = re.compile(
    r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d|\d{4}-\d\d-\d\d"  # dates and times
    r"|\b(?:\d+[dhms])+\b|\b\d+\.\d+\b"  # durations and hours used
    r"|(?<=-)[0-9a-z]{5}\b(?=[ ,])|(?<=gpu-)\d"  # generated names, and nodes that are alike
)


def blocks(page):
    tokens = MarkdownIt().parse(page.read_text())
    return [(token.info, token.content) for token in tokens if token.type in ("fence", "code_block")]


def files(page):
    return {re.match(r"# (\S+\.yaml)\n", text)[1]: text for language, text in blocks(page) if language == "yaml"}


def exchanges(text):
    return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", text)[1:]]


def lines(output):
    """Without what differs from run to run."""
    return sorted(" ".join(VARYING.sub("_", line).split()) for line in output.splitlines() if line.strip())


@asynccontextmanager
async def terminal(page, folder):
    """Starts the sandbox as the first tutorial says, and yields a function that runs commands beside it."""
    (start,) = [text for language, text in blocks(DOCS / "tutorials/first-gang.md") if not language]
    command = [sys.executable, "-m", "controlplane.cli", *shlex.split(start)[1:]]
    sandbox = Process("sandbox", command, folder, os.environ)
    teams = files(DOCS / "tutorials/two-teams.md")["teams.yaml"]
    for name, text in ({"teams.yaml": teams} | files(page)).items():
        (folder / name).write_text(text)

    async def run(commands):
        shell = await asyncio.create_subprocess_exec(
            *("bash", "-eo", "pipefail", "-c", f"{export} TZ=UTC\n{commands}"),
            cwd=folder,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await shell.communicate())[0].decode()
        return shell.returncode, output

    try:
        await eventually(lambda: "export " in sandbox.log or sandbox.ended_unasked, "the sandbox is up", 120)
        assert not sandbox.ended_unasked, sandbox.log
        export = re.search(r"export .*", sandbox.log)[0]
        yield run
    finally:
        await sandbox.stop(30)
