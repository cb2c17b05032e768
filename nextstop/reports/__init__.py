"""Draws a report as one HTML page. It reads no data and computes no figure."""
