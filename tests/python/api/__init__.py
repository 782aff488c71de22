"""The Python API's arguments, handles and limits."""
