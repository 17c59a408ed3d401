"""The exit spec: the ordered, declarative list of ways in which an attempt ends."""
