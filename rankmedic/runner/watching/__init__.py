"""The processes that start attempts, and watch them from outside."""
