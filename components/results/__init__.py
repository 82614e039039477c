"""What executions have left on the target, brought to this machine: their files and their series."""
