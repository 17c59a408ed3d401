"""Reads the ShadowLogs and job event logs of HTCondor."""
