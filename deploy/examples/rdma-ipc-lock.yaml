# Add this to rdma.yaml where the nodes' limit on locked memory cannot be raised. A process keeps an
# added capability only as root, so the namespace must allow the privileged Pod Security level.
# In embedded mode, give engine.securityContext the same.
sidecar:
  securityContext:
    runAsNonRoot: false
    runAsUser: 0
    capabilities: {add: [IPC_LOCK]}
