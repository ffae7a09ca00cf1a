import asyncio
import ssl
from collections import deque
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from watchers.api import connections
from watchers.api.connections import Answer, Connections

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
CLOSE, HANG = object(), object()


@pytest.fixture
async def peer():
    """Answers each request with the parts that are next in `script`, and otherwise with OK."""
    seen = SimpleNamespace(script=deque(), heads=[], opened=0, closed=asyncio.Queue())

    async def serve(reader, writer):
        seen.opened += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError), closing(writer):
            while not writer.is_closing():
                seen.heads.append(await reader.readuntil(b"\r\n\r\n"))
                for part in seen.script.popleft() if seen.script else [OK]:
                    if part is CLOSE:
                        writer.close()
                    elif part is not HANG:
                        writer.write(part)
                        await asyncio.sleep(0.002)
        seen.closed.put_nowait(None)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        seen.port = server.sockets[0].getsockname()[1]
        with closing(Connections(f"http://127.0.0.1:{seen.port}/prefix")) as pool:
            seen.ask = lambda method="GET", tls=TLS: pool.request(method, "/a?b", {"X": "y"}, b"", tls, "")
            yield seen


async def test_one_connection_carries_request_after_request_under_the_servers_path(peer):
    assert [await peer.ask(), await peer.ask("DELETE")] == [Answer(200, b"ok", None)] * 2
    host = f"Host: 127.0.0.1:{peer.port}\r\nX: y\r\n".encode()
    assert peer.heads == [
        b"GET /prefix/a?b HTTP/1.1\r\n" + host + b"\r\n",
        b"DELETE /prefix/a?b HTTP/1.1\r\n" + host + b"Content-Length: 0\r\n\r\n",
    ]
    assert peer.opened == 1


@pytest.mark.parametrize(
    ("parts", "answer", "opened"),
    [
        ([OK[i : i + 1] for i in range(len(OK))], (200, b"ok", None), 1),
        (
            [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no", b"\r\n1\r\nk\r\n0\r\n\r\n"],
            (200, b"ok", None),
            1,
        ),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", OK], (200, b"ok", None), 1),
        ([b"HTTP/1.1 204 No Content\r\n\r\n"], (204, b"", None), 1),
        ([b"HTTP/1.1 429 Slow\r\nretry-after: 3\r\ncontent-length: 0\r\n\r\n"], (429, b"", "3"), 1),
        ([b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"], (200, b"ok", None), 2),
        ([b"HTTP/1.0 502 Bad\r\n\r\nno ", b"way", CLOSE], (502, b"no way", None), 2),
        ([OK + b"HTTP/1.1 500 Unasked\r\nContent-Length: 0\r\n\r\n"], (200, b"ok", None), 2),
        ([OK + b"HTTP/1.1 500 Unas"], (200, b"ok", None), 2),
    ],
)
async def test_an_answer_is_read_however_it_is_framed_and_leaves_nothing_for_the_next(peer, parts, answer, opened):
    peer.script.append(parts)
    assert await peer.ask() == answer
    assert await peer.ask("POST") == (200, b"ok", None)
    assert peer.opened == opened


@pytest.mark.parametrize("parts", [[b"SSH-2.0\r\n"], [OK[:-1], CLOSE], [CLOSE]])
async def test_what_is_no_whole_answer_is_an_error(peer, parts):
    peer.script.append(parts)
    with pytest.raises(OSError, match=r"not HTTP|was lost"):
        await peer.ask()
    assert len(peer.heads) == 1


async def test_only_a_read_is_sent_again_when_a_kept_connection_turns_out_closed(peer):
    await peer.ask()
    peer.script.append([CLOSE])
    assert (await peer.ask()).status == 200
    peer.script.append([CLOSE])
    with pytest.raises(OSError, match="was lost"):
        await peer.ask("PUT")
    assert len(peer.heads) == 4


async def test_a_request_that_is_given_up_takes_its_connection_with_it(peer):
    peer.script.append([HANG])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(peer.ask(), 0.05)
    await peer.closed.get()
    assert (await peer.ask()).body == b"ok"


async def test_connections_end_with_their_certificate_and_when_idle(peer, monkeypatch):
    await peer.ask()
    monkeypatch.setattr(connections, "KEPT_FOR", 0.05)
    await peer.ask(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    assert peer.opened == 2
    await peer.closed.get()
    await peer.closed.get()
