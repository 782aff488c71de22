# Add this to other values to move pages by RDMA.
#
# RDMA is not encrypted. Naming it says that you trust the fabric and everything on it with the
# pages. Agents still authenticate each other by TLS, and fall back to grpc, which encrypts.
agent:
  transports: [rdma, grpc]

rdma:
  # The resource that your RDMA device plugin advertises.
  resource: rdma/hca
