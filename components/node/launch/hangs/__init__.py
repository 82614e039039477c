"""Where the ranks stand. Each node collects its `stacks` for node 0's `inspection`, which makes a `summary`."""
