"""The launcher, which starts every node on every target. It is called through `verbs`, or `supervisor` in a pod.

On each machine a `supervisor` runs one `node` process for each node. That starts the `workers`, and writes the node's
events to its `journal`. Node 0 also runs `group/coordinator.py`, which decides when the group starts, restarts or ends.
"""
