audit:
  image: python:3.12
  timeout: 15 minutes
  script:
    - (cd handout && pip install -r requirements.txt)
    # Students get the same assignment.
    - diff assignment.toml handout/assignment.toml
    # No gaps, full marks for the solution, none for the handout.
    - dpgrade audit assignment.toml --solution solution.ipynb --starter handout
