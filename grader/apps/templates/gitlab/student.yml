check:
  image: python:3.12
  timeout: 15 minutes
  script:
    - pip install -r requirements.txt
    - dpgrade check starter.ipynb --assignment assignment.toml --html report.html --junit report.xml
  artifacts:
    when: always
    paths:
      - report.html
    reports:
      junit: report.xml
