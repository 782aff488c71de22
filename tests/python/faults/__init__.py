"""Leases, and peers that die, freeze or stop."""
