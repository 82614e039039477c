"""How a run's nodes meet, and how node 0 decides for them all: start, restart or end."""
