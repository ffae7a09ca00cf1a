#!/bin/sh
# Prints deploy/rbac.yaml from the chart, for installations without Helm: deploy/render-rbac.sh > deploy/rbac.yaml
set -eu
rights=$("${HELM:-helm}" template rouse "$(dirname "$0")/chart" --namespace rouse --show-only templates/rbac.yaml \
  --set image.repository=unused,settings.managed-resources=true,rbac.anyInstance=true)
cat <<END
# The least that Rouse needs. It keeps its Leases and its own records in the namespace that it runs in.
# Made by render-rbac.sh from chart/templates/rbac.yaml, which is the file to edit.
apiVersion: v1
kind: Namespace
metadata:
  name: rouse
END
printf '%s\n' "$rights" | grep -v -e '^# Source: ' -e '^$'
