"""What engines load as kvferry's plugins.

An engine loads these in each of its processes, whether it uses kvferry or not. So they are apart
from the package `kvferry`, whose import loads UCX and gRPC.
"""
