"""Where a pod finds what trainup mounts in it."""

DELIVERY = "/trainup/delivery"
SECRETS = "/trainup/secrets"
SCRATCH = "/trainup/scratch"
TOKEN_FILE = "trainup.token"
"""Among the secrets, under a name that no variable can have."""
