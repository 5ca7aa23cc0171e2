"""What is built, checked and stored before a run's first model call."""
