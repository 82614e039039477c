"""What runs on hosts and in containers: standard library only, Python 3.8 or newer."""
