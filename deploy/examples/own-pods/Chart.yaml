apiVersion: v2
name: own-pods
description: A chart with pods of its own, which kvferry's chart gives agents
version: 0.1.0
dependencies:
  - name: kvferry
    version: ">=0.1.0"
    repository: file://../../chart
