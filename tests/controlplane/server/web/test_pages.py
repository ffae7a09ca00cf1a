import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from controlplane.server.web.pages import add_pages


@pytest.fixture
async def client():
    app = web.Application()
    add_pages(app)
    async with TestClient(TestServer(app)) as client:
        yield client


async def test_the_page_names_only_relative_files_that_are_served(client):
    page = await client.get("/")
    assert page.content_type == "text/html"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    named = re.findall(r'(?:src|href)="([^#][^"]*)"', await page.text())
    assert all(name.startswith("static/") for name in named)
    types = {(await client.get(f"/{name}")).content_type for name in named}
    assert types == {"text/css", "text/javascript", "image/svg+xml"}


async def test_a_file_is_sent_again_only_if_it_differs(client):
    tag = (await client.get("/static/main.js")).headers["ETag"]
    assert (await client.get("/static/main.js", headers={"If-None-Match": tag})).status == 304
    assert (await client.get("/static/dom.js", headers={"If-None-Match": tag})).status == 200


@pytest.mark.parametrize("name", ["absent.js", "views", "..%2Fpages.py", "%00"])
async def test_nothing_else_is_served(client, name):
    assert (await client.get(URL(f"/static/{name}", encoded=True))).status == 404
