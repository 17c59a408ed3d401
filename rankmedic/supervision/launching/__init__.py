"""Takes in a launch: reads the facts for the planner, and carries out its plan."""
