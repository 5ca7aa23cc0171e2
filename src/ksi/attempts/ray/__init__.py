"""Runs attempts and their grading on a Ray cluster.

The driver keeps the store, the budget and the model. A worker gets one job with its files, and
asks the driver for everything else over a channel of the broker.
"""
