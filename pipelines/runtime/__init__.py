"""Starting and joining Ray, workers, progress and signals."""
