# Copy to .github/workflows/backproof.yml, in a project whose requirements.txt installs backproof.
name: backproof

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  theory:
    runs-on: ubuntu-latest
    env:
      PROFILE: ${{ github.event_name == 'schedule' && 'nightly' || 'ci' }}
      SEED: ${{ github.event_name == 'schedule' && github.run_number || 0 }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      - run: >-
          pytest --backproof-profile "$PROFILE" --backproof-seed "$SEED" --backproof-jobs 2
          --backproof-html backproof.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: backproof
          path: |
            backproof.html
            backproof-failures/
