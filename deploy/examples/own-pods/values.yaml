image: kvferry:0.1.0

kvferry:
  prefill: {enabled: false}
  decode: {enabled: false}
  networkPolicy:
    # The policy shuts every port of a pod with an agent, but for kvferry's and these.
    extraIngress:
      - from: [{podSelector: {}}]
        ports: [{port: 8000}]
