# Two pods with 6 GiB each of a GPU's memory. It needs the gpushare device plugin.
# On a node with the label ack.node.gpu.placement=binpack, they share one card if it has room.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embed
spec:
  replicas: 2
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      schedulerName: rouse
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {aliyun.com/gpu-mem: 6}
