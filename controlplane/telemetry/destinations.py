"""Where the OTEL_* variables say that traces and metrics go. The exporters read headers and certificates themselves."""

import logging
import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from controlplane.runtime.errors import UserError

log = logging.getLogger(__name__)

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {"TRACES": "trace_exporter.OTLPSpanExporter", "METRICS": "metric_exporter.OTLPMetricExporter"}


class Destination(NamedTuple):
    signal: str
    protocol: str
    timeout: float

    def exporter(self) -> Any:
        # Rouse's forked children never use gRPC, whose fork handlers write to the log.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        module, name = _EXPORTERS[self.signal].split(".")
        try:
            exporter = getattr(
                import_module(f"opentelemetry.exporter.otlp.proto.{_PACKAGES[self.protocol]}.{module}"), name
            )
        except ModuleNotFoundError as error:
            if self.protocol != "grpc":
                raise
            raise UserError(
                "OTLP over gRPC is not installed: run `pip install 'rouse-scheduler[grpc]'`, "
                "or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and use the collector's port 4318"
            ) from error
        try:
            return exporter(timeout=self.timeout)
        except Exception as error:  # They share no narrower base.
            raise UserError(f"the OTEL_EXPORTER_OTLP_* variables cannot be used: {error}") from error


def destination(signal: str, environ: Mapping[str, str]) -> Destination | None:
    """Return where the `signal`, TRACES or METRICS, is exported to, or None if it is not."""

    def setting(name: str) -> tuple[str, str]:
        own = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
        variable = own if environ.get(own, "").strip() else f"OTEL_EXPORTER_OTLP_{name}"
        return variable, environ.get(variable, "").strip()

    variable, endpoint = setting("ENDPOINT")
    if not endpoint or environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    exporters = {name.strip() for name in (environ.get(f"OTEL_{signal}_EXPORTER") or "otlp").lower().split(",")}
    if unknown := exporters - {"otlp", "none", "prometheus", ""}:
        log.warning("only the exporter otlp is known", extra={f"OTEL_{signal}_EXPORTER": sorted(unknown)})
    if "otlp" not in exporters or "none" in exporters:
        return None
    named_by, protocol = setting("PROTOCOL")
    protocol = protocol.lower() or "http/protobuf"
    if protocol not in _PACKAGES:
        raise UserError(f"{named_by}: {protocol!r} is not one of {', '.join(_PACKAGES)}")
    if protocol != "grpc" and not _is_url(endpoint):
        raise UserError(f"{variable}: is not a URL such as http://collector:4318")
    return Destination(signal, protocol, number(environ, setting("TIMEOUT")[0], 10_000) / 1000)


def number(environ: Mapping[str, str], variable: str, default: int) -> int:
    text = environ.get(variable, "").strip()
    if text.isascii() and text.isdecimal() and len(text) < 10 and int(text):
        return int(text)
    if text:
        log.warning("a variable is not a whole number above 0", extra={"variable": variable, "using": default})
    return default


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
