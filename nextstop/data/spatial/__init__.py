"""Distances, projections and the one tessellation."""
