"""The ConfigMap from which clients learn which authorities to trust. It holds no key."""

from watchers.api.protocol import Kind

CONFIG_MAPS = Kind("v1", "configmaps")
BUNDLE_KEY = "ca.crt"


def bundle_name(instance: str) -> str:
    return f"{instance}-authority"
