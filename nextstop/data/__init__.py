"""Reading, holding and writing mobility data."""
