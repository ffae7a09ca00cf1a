"""The labels and annotations by which replicas and commands find the objects of one instance of Rouse."""

INSTANCE_LABEL = "rouse.scheduler/instance"
ADDRESS_ANNOTATION = "rouse.scheduler/address"
RUN_FOR = "sandbox.rouse.scheduler/run-for"
"""How long a pod really runs in the sandbox and in the simulator. The scheduler never reads it."""
OUTAGES = "sandbox.rouse.scheduler/outages"
"""When a node is down in the simulator."""
