"""Known failures, and finding them in logs."""
