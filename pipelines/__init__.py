"""What runs on the driver: each command as a function, and Ray start-up."""
