"""`adp train`: LoRA on an OFT checkpoint, or the tiny policy from scratch. Start reading at run.py."""
