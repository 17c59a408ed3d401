"""One immutable, already redacted record of a run or a diagnosis, and its renderings."""
