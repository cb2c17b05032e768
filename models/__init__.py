"""The mathematics of every model. Nothing here knows of Ray."""
