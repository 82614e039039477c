"""A Pulumi project on this machine: its files, its stacks' settings, and the Pulumi CLI that runs it."""
