name: Audit the assignment
on: [push, workflow_dispatch]

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - name: Install dpgrade
        run: (cd handout && pip install -r requirements.txt)
      - name: Students get the same assignment
        run: diff assignment.toml handout/assignment.toml
      - name: No gaps, full marks for the solution, none for the handout
        run: dpgrade audit assignment.toml --solution solution.ipynb --starter handout
