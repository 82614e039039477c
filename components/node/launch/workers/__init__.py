"""A node's processes, with their variables and GPUs."""
