"""What became of each kind of failure on earlier nights, and what the policy learns from it."""
