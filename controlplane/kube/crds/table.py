"""One row for each kind. A row checks the fields that Rouse reads or writes, and keeps all others."""

from controlplane.kube.crds import ack, gangs, hardware, kueue, rouse, volcano

DEFINITIONS = (
    *gangs.DEFINITIONS,
    *kueue.DEFINITIONS,
    *volcano.DEFINITIONS,
    *ack.DEFINITIONS,
    *hardware.DEFINITIONS,
    *rouse.DEFINITIONS,
)
