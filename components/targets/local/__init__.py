"""The `local` target: every node is a torchrun on this machine."""
