"""Places where untrusted commands run, and the files that enter and leave them."""
