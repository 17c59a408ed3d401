"""The kinds of work that a stage can hold."""
