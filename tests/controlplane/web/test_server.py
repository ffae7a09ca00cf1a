from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from controlplane.telemetry.metrics import Metrics
from controlplane.web.server import Web


@pytest.mark.parametrize(
    ("caller", "status"),
    [("127.0.0.1", 503), ("::1", 503), ("::ffff:127.0.0.1", 503), ("192.0.2.1", 403), ("", 403)],
)
async def test_only_loopback_may_ask_why_and_not_before_the_first_sync(caller, status):
    web = Web(Metrics(SimpleNamespace(answering=False)))
    assert (await web._why(make_mocked_request("GET", "/").clone(remote=caller))).status == status
