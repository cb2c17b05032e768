"""Predict where people go next."""
