"""The Pulumi components. They decide little: `plan` reads the cluster and `render` writes objects."""
