apiVersion: v2
name: bulkhead
description: A Kubernetes cloud controller whose cloud calls never exceed a budget
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
