"""The launcher, which starts every node on every target. `verbs` and `foreground` are the ways in."""
