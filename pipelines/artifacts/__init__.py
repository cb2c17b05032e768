"""Outputs and the files beside them: guards, manifests, locks and resuming."""
