"""The parts of `metadata` that several kinds share."""

from watchers.readers.fields import Fields


def read_key(metadata: Fields) -> str:
    return f"{metadata.required_text('namespace')}/{metadata.required_text('name')}"


def read_version(metadata: Fields) -> int:
    try:
        return int(metadata.text("resourceVersion", "0"))
    except ValueError:
        metadata.reject("resourceVersion", "is not a number")
        return 0


def read_controller(metadata: Fields) -> str:
    """The uid of the owner that controls the object, if any does."""
    return next((owner.text("uid") for owner in metadata.children("ownerReferences") if owner.flag("controller")), "")
