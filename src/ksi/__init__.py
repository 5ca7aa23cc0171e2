"""Knowledge-centric self-improvement."""
