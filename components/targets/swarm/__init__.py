"""SSH hosts joined in a Docker swarm. Records, volumes and the launcher are those of the `hosts` target."""
