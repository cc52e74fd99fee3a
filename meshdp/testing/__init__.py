"""Checking that your own code gives the dense answer when sharded."""

from meshdp.testing._compare import assert_matches_dense

__all__ = ["assert_matches_dense"]
