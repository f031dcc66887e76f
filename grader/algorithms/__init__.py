"""The algorithms that an exercise can ask for, and the suites built from them. Staff only."""
