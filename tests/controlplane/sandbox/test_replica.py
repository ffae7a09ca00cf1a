import pytest

from controlplane.sandbox.process import ProcessError
from controlplane.sandbox.replica import RouseProcess

# In place of the real command, so that the metrics are known.
COMMAND = """
import http.server, os, signal, sys

print(*sys.argv[1:], *(name for name in os.environ if name.startswith("ROUSE_")), flush=True)
if "--wrong" in sys.argv:
    sys.exit("unknown flag --wrong")
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'''# TYPE binds_total counter
binds_total{queue="a} b"} 2
binds_total{queue="c"} 3
binds_total_seconds 100
''')

host, port = sys.argv[sys.argv.index("--listen") + 1].split(":")
http.server.HTTPServer((host, int(port)), Handler).serve_forever()
"""


@pytest.fixture
def env(tmp_path):
    package = tmp_path / "controlplane"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "cli.py").write_text(COMMAND)
    return {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}


async def test_flags_metrics_and_a_clean_stop(sandbox, env, monkeypatch):
    monkeypatch.setenv("ROUSE_REDIS_URL", "redis://elsewhere.invalid")
    async with RouseProcess(sandbox, "--watchdog", "1h", env=env) as rouse:
        assert rouse.log.splitlines()[0] == (
            f"run --kubeconfig {sandbox.kubeconfig} --redis-url {sandbox.redis_url} "
            f"--listen 127.0.0.1:{rouse.port} --watchdog 1h"
        )
        assert await rouse.metric("binds_total") == 5
        assert await rouse.metric("binds_total", queue="c") == 3
        assert await rouse.metric("absent") == 0
    assert rouse.process.exit_code == 0
    assert not await rouse.ready()
    with pytest.raises(ProcessError, match="did not serve /metrics"):
        await rouse.metric("binds_total")


async def test_a_replica_that_exits_is_reported_at_once(sandbox, env):
    rouse = RouseProcess(sandbox, "--wrong", redis_url="", env=env)
    with pytest.raises(ProcessError, match=r"(?s)exited with code 1.*unknown flag --wrong"):
        await rouse.wait_ready()
    assert "--redis-url" not in rouse.log
