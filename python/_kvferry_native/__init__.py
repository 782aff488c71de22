"""Starts kvferry's native code, the module and the command, on the right UCX.

It is apart from the package `kvferry`, so that the command need not load the module.
"""
