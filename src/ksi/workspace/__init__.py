"""A task's starting files, the copies that attempts and graders work in, and what changed."""
