"""Runs kvferry, NIXL and Mooncake on the same block tables. Start it with ./dev compare."""
