"""Time our forward pass beside stock OFT, and count its arithmetic."""
