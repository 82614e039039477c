"""A job's working folder."""
