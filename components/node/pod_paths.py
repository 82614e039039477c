"""Where a pod finds what trainup mounts in it."""

DELIVERY = "/trainup/delivery"
SECRETS = "/trainup/secrets"
OTHER_SECRETS = "/trainup/other-secrets"
"""Those of envFromSecrets, where the job's launcher must not see them. Only the files' names are read."""
SCRATCH = "/trainup/scratch"
TOKEN_FILE = "trainup.token"
"""Among the secrets, under a name that no variable can have."""
