"""Model providers: one chat interface, retries and prices."""
