name: Live

on:
  schedule:
    - cron: "17 5 * * 1"
  # Adding the label `live` runs the commit that is there at that moment, on the local model.
  # Later pushes run nothing: remove the label and add it again.
  pull_request:
    types: [labeled]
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

jobs:
  live:
    if: github.event_name != 'pull_request' || github.event.label.name == 'live'
    concurrency: live-${{ github.event.pull_request.number || 'main' }}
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
          # A pull request's code is not reviewed yet, so it gets no key, from a fork or not.
          OPENAI_API_KEY: ${{ github.event_name != 'pull_request' && secrets.OPENAI_API_KEY || '' }}
          ANTHROPIC_API_KEY: ${{ github.event_name != 'pull_request' && secrets.ANTHROPIC_API_KEY || '' }}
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
