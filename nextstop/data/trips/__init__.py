"""Trips: how they are held, read, cut into prefixes and shown to a model."""
