"""The parts of classifier.py."""
