"""The one transcript of an attempt, and readers for those that other programs wrote."""
