"""The small policy that trains from scratch on a CPU, and the recipe of the bundled one."""

TINY = "tiny"  # the value of --base that chooses it
AUXILIARY_FILE = "trained_on/tiny_heads.safetensors"  # what only further training needs
