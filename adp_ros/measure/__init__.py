"""Measure the policy and the loop."""
