"""Kubernetes objects from files, as people have them."""

from watchers.manifests.document import Document, ManifestError
from watchers.manifests.files import documents_of, read_bytes, read_paths

__all__ = ["Document", "ManifestError", "documents_of", "read_bytes", "read_paths"]
