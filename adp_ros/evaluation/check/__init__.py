"""`adp check`: whether a policy is any good, and how fast it can safely run, from recorded data alone."""
