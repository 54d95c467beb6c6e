name: Live

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
    inputs:
      mode:
        description: Deploy mode
        type: choice
        options: [both, code, container]
        default: both
      model:
        description: PROVIDER:NAME, with its key among the secrets. Empty for the local model
        type: string

permissions:
  contents: read

concurrency: live

jobs:
  live:
    runs-on: ubuntu-24.04
    # tests/lifecycle/test_workflows.py checks that all the deadlines nest.
    timeout-minutes: 95
    steps:
      - uses: actions/checkout@v6
        timeout-minutes: 2
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        timeout-minutes: 3
        with:
          python-version: "3.11"
      - run: make test-live
        timeout-minutes: 72
        env:
          MODE: ${{ inputs.mode || 'both' }}
          MODEL: ${{ inputs.model }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - run: make sweep
        if: always()
        timeout-minutes: 10
      - uses: actions/upload-artifact@v6
        if: always()
        timeout-minutes: 3
        with:
          name: live-logs
          path: .outlast/live-logs
          include-hidden-files: true
          retention-days: 14
