"""Reads the transcripts that other programs wrote: chat messages, agents' session logs and ATIF."""
