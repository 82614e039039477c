"""What the checks of every kind of target share. `trainup doctor` runs them."""
