apiVersion: v2
name: rouse
description: A batch and AI scheduler for Kubernetes that parks what cannot run and says why
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
