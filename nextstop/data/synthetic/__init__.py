"""Synthetic cities and metros."""
