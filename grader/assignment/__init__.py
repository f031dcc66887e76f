"""The schema and the parsing of assignment files. `grader.algorithms.loading` loads one."""
