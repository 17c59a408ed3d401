"""The datatrove workload. Only this package imports datatrove."""
