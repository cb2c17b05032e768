"""Scoring predictions, and comparing models."""
