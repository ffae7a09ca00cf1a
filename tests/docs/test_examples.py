"""Every command and manifest of the tutorials and the guides, each page on a sandbox of its own."""

import time

import pytest

from tests.docs.pages import PAGES, blocks, exchanges, files, lines, terminal
from tests.e2e.cluster import PATIENCE

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@every_page
def test_no_example_is_left_out(page):
    kinds = [language for language, text in blocks(page) if not text.startswith("rouse sandbox")]
    assert kinds
    assert set(kinds) <= {"yaml", "sh", "console"}
    commands = "".join(text for language, text in blocks(page) if language != "yaml")
    assert [name for name in files(page) if name not in commands] == []


@every_page
async def test_it_goes_as_the_page_says(page, binaries, tmp_path):
    async with terminal(page, tmp_path) as run:
        for language, text in blocks(page):
            if language == "sh":
                status, output = await run(text)
                assert status == 0, f"{text}\n{output}"
            for command, shown in exchanges(text) if language == "console" else ():
                deadline = time.monotonic() + PATIENCE
                while lines(output := (await run(command))[1]) != lines(shown):
                    assert time.monotonic() < deadline, f"$ {command}\n{output}"
