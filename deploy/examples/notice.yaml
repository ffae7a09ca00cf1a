# A job that is warned five minutes before an eviction. It saves its state and reports that, and is then evicted at once.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: notice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: notice
rules:
  - {apiGroups: [batch], resources: [jobs], resourceNames: [notice], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: notice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: notice}
subjects:
  - {kind: ServiceAccount, name: notice}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: notice
  annotations:
    rouse.scheduler/notice: 5m
spec:
  template:
    spec:
      schedulerName: rouse
      serviceAccountName: notice
      restartPolicy: Never
      containers:
        - name: main
          image: curlimages/curl
          command: [sh, -ec]
          args:
            - |
              account=/var/run/secrets/kubernetes.io/serviceaccount
              while sleep 5; do
                test -s /pod/eviction-at || continue
                echo "To be evicted by $(cat /pod/eviction-at). Save your state here."
                curl -fsS -o /dev/null -X PATCH --cacert $account/ca.crt \
                  -H "Authorization: Bearer $(cat $account/token)" -H "Content-Type: application/merge-patch+json" \
                  -d '{"metadata": {"annotations": {"rouse.scheduler/checkpointed-at": "'"$(date -u +%FT%TZ)"'"}}}' \
                  "https://kubernetes.default.svc/apis/batch/v1/namespaces/$(cat $account/namespace)/jobs/notice"
              done
          resources:
            requests: {cpu: 50m, memory: 16Mi}
          volumeMounts:
            - {name: pod, mountPath: /pod}
      volumes:
        - name: pod
          downwardAPI:
            items:
              - path: eviction-at
                fieldRef: {fieldPath: "metadata.annotations['rouse.scheduler/eviction-at']"}
