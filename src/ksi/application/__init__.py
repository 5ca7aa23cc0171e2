"""`ksi.improve`: the ordinary run, around a Python function and its metric."""
