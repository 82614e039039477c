"""`trainup doctor`: a look at this machine and at the target, which changes neither."""
