"""Recorded episodes, their conversion to training steps, and their review."""
