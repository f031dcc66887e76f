name: Check the notebook
on: [push, workflow_dispatch]

permissions:
  contents: read

jobs:
  check:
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
        run: pip install -r requirements.txt
      - name: Check
        run: dpgrade check starter.ipynb --assignment assignment.toml --html report.html --junit report.xml
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            report.html
            report.xml
