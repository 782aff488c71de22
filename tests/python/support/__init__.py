"""What the tests share: worker processes, pools, the oracle and a relay."""
