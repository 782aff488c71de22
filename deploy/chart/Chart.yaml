apiVersion: v2
name: kvferry
description: Prefill and decode workers that move LLM KV caches with kvferry
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars came in 1.29, and a Job's success policy in 1.31.
kubeVersion: ">=1.31.0-0"
