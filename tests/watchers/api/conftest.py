import json
from collections import deque
from types import SimpleNamespace

import pytest
from aiohttp import web


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    """Keeps the developer's own cluster and proxy out of reach."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
async def server(tmp_path):
    """Answers from `script`, a response or a handler for each request, and then with `{}`."""
    script, requests = deque(), []

    async def handle(request):
        requests.append(SimpleNamespace(target=request.raw_path, headers=request.headers, body=await request.read()))
        step = script.popleft() if script else web.json_response({})
        return await step(request) if callable(step) else step

    def kubeconfig(user=None, cluster=None, file=tmp_path / "kubeconfig"):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": url, **(cluster or {})}}],
            "users": [{"name": "u", "user": user or {"token": "secret"}}],
        }
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(config, default=str))
        return file

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield SimpleNamespace(url=url, script=script, requests=requests, kubeconfig=kubeconfig)
    await runner.cleanup()
