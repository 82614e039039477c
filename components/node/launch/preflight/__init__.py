"""What is checked between the nodes' meeting and the start of their ranks."""
