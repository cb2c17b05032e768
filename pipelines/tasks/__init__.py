"""The prediction tasks, over which each pipeline is written once."""
