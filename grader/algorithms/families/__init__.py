"""One module for each family of algorithms. `grader.algorithms.registry` lists their specs."""
