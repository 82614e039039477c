"""Keeps a volume's `files` copied onto it, by one rule on every target."""
