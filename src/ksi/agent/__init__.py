"""The built-in agent: a tool loop on the host whose commands run in a sandbox."""
