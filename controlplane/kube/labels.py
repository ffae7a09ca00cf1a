"""The labels and annotations by which replicas and commands find the objects of one instance of Rouse."""

INSTANCE_LABEL = "rouse.scheduler/instance"
ADDRESS_ANNOTATION = "rouse.scheduler/address"
