"""What every target on SSH hosts shares: reaching them, Docker Engine, NVIDIA and volumes."""
