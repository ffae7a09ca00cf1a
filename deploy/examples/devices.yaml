# A pod that claims a device by what it can do. A DRA driver must publish the devices.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel:
                  expression: device.capacity["gpu.example.com"].memory.isGreaterThan(quantity("40Gi"))
---
apiVersion: v1
kind: Pod
metadata:
  name: tune
spec:
  schedulerName: rouse
  resourceClaims: [{name: gpu, resourceClaimTemplateName: large}]
  containers:
    - name: main
      image: busybox
      command: [sleep, "3600"]
      resources:
        claims: [{name: gpu}]
