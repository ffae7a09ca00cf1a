from unittest.mock import Mock

import pytest

from controlplane.server.service import _on_loop_error


@pytest.mark.parametrize(
    ("file", "error", "logged"),
    [
        ("uvloop/sslproto.pyx", ConnectionResetError(), False),
        ("uvloop/sslproto.pyx", RuntimeError("the handler is closed"), False),
        ("uvloop/sslproto.pyx", ValueError(), True),
        ("watchers/informers/informer.py", ConnectionResetError(), True),
    ],
)
def test_only_an_abandoned_handshake_is_kept_out_of_the_log(file, error, logged):
    with pytest.raises(type(error)):
        exec(compile("raise error", file, "exec"), {"error": error})
    _on_loop_error(loop := Mock(), {"message": "Fatal error on SSL protocol", "exception": error})
    assert loop.default_exception_handler.called is logged
