"""The state machine: the state of a run, its events and its actions. Pure."""
