"""What an operator can set, and how flags, variables and a file become one `Settings`."""

from controlplane.settings.table import Settings
from controlplane.settings.values import Address

__all__ = ["Address", "Settings"]
