import pytest

from controlplane.runtime.settings.values import format_duration, parse_address, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds", "shown"),
    [
        ("0", 0, "0"),
        ("90s", 90, "1m30s"),
        ("5m", 300, "5m"),
        ("1h30m", 5400, "1h30m"),
        ("1.5h", 5400, "1h30m"),
        ("1m 100 ms", 60.1, "1m0.1s"),
        ("250ms", 0.25, "0.25s"),
        ("100h", 360_000, "100h"),
    ],
)
def test_durations(text, seconds, shown):
    assert parse_duration(text) == seconds
    assert format_duration(parse_duration(text)) == shown
    assert parse_duration(shown) == seconds


@pytest.mark.parametrize("text", ["", "90", "-5s", "5M", "1d", "1h30", "s", "1e3s", "infs", "1,5s", "9" * 400 + "h"])
def test_wrong_durations(text):
    with pytest.raises(ValueError, match=r"not a duration|longer than a year"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [("localhost:80", "localhost", 80), ("[::1]:0", "::1", 0), ("[::]:65535", "::", 65535), (":80", "0.0.0.0", 80)],
)
def test_addresses(text, host, port):
    address = parse_address(text)
    assert (address.host, address.port) == (host, port)
    assert parse_address(str(address)) == address


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("8080", "not HOST:PORT"),
        ("::1:8080", "not HOST:PORT"),
        ("http://localhost:80", "not HOST:PORT"),
        ("[nope]:80", "not an IPv6 address"),
        ("localhost:65536", "from 0 to 65535"),
    ],
)
def test_wrong_addresses(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_address(text)
