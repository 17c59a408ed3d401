"""Any sharded command as a workload. Nothing here imports datatrove."""
