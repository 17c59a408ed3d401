"""The planner: from the facts and the request, what to reopen, withdraw, claim, pin and run. It is pure."""
