"""What a job prints and reports, with its secrets masked."""
