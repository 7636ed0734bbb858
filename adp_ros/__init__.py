"""Drive a Kinova Jaco2 with an OpenVLA-OFT policy and ADP visual-token pruning."""
