"""What every phase of a run shares: its state, caps, cancellation and results."""
