"""The `trainup` command: the verbs that Pulumi lacks."""
