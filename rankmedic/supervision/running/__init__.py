"""Carries out the state machine's actions on a stage, from its preparation to its audit."""
