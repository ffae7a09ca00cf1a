"""The manual builds, its links lead somewhere, and its tables say what the code does."""

import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from tests.docs.pages import DOCS, ROOT, blocks, exchanges


def run(*command):
    done = subprocess.run([sys.executable, "-m", *map(str, command)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *DOCS.rglob("*.md")):
        for link in re.findall(r'(?:href|src)="([^":]*)"', MarkdownIt().render(page.read_text())):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_readmes_answer_is_one_that_is_tested():
    (shown,) = [text for language, text in blocks(ROOT / "README.md") if language == "console"]
    tested = [each for _, text in blocks(DOCS / "tutorials/why-a-job-waits.md") for each in exchanges(text)]
    assert exchanges(shown)[0] in tested


def test_the_tables_are_current():
    run("cogapp", "--check", "--diff", "-P", "-I", DOCS, "-p", "import tables", *DOCS.glob("reference/*.md"))


@pytest.mark.slow
def test_the_site_builds_without_a_warning_and_can_be_searched(tmp_path):
    run("sphinx", "--quiet", "--fail-on-warning", DOCS, tmp_path)
    assert "backfil" in (tmp_path / "searchindex.js").read_text()
