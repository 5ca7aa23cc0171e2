"""What runs the loop, or its parts, for an answer."""
