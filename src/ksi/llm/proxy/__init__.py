"""The proxy through which an agent inside a sandbox reaches the run's model."""
