"""What an operator can set, and how flags, variables and a file become one `Settings`."""

from controlplane.runtime.settings.table import Settings
from controlplane.runtime.settings.values import Address

__all__ = ["Address", "Settings"]
