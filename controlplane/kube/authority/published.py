"""The ConfigMap from which clients learn which authorities to trust. It holds no key."""

BUNDLE_KEY = "ca.crt"


def bundle_name(instance: str) -> str:
    return f"{instance}-authority"
