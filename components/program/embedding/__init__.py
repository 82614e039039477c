"""Jobs as components of someone else's Pulumi program. They go through the same `deploy` as those of the settings."""
