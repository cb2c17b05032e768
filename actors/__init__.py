"""What runs on a Ray worker."""
