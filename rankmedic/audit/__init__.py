"""Holds the receipts of a stage against its pinned input and against storage. It writes nothing."""
