# Three encoders with one FPGA each. They take the prepaid nodes first, up to two of them, and then the spot nodes.
# Scaling down removes those on spot nodes first. A device plugin must advertise the FPGAs and mount them.
apiVersion: scheduling.alibabacloud.com/v1alpha1
kind: ResourcePolicy
metadata:
  name: encoder
spec:
  selector:
    app: encoder
  units:
    - resource: ecs
      nodeSelector:
        example.com/billing: prepaid
      max: 2
    - resource: ecs
      nodeSelector:
        example.com/billing: spot
      podLabels:
        example.com/interruptible: "true"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: encoder
spec:
  replicas: 3
  selector:
    matchLabels:
      app: encoder
  template:
    metadata:
      labels:
        app: encoder
    spec:
      schedulerName: rouse
      nodeSelector:
        fpga.k8s.aliyun.com: f3
      containers:
        - name: encoder
          image: busybox
          command: [sleep, infinity]
          resources:
            limits:
              xilinx.com/fpga-aliyun-f3: 1
