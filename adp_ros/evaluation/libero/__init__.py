"""The LIBERO benchmark, by OpenVLA-OFT's protocol."""
