"""Makes tasks from a repository's history: `ksi mine`."""
