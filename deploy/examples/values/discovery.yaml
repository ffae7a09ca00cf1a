# Values for the chart: make a HyperNode for each zone, for another scheduler to use. Add narrower labels after it.
mode: topology
settings:
  topology-level: [topology.kubernetes.io/zone]
