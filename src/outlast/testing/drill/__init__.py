"""`outlast drill`: one real run of an agent is recorded, then repeated with one trouble at a time.

`runner` starts a host process for each run. There, `rig` loads the user's file, and `traps` and
`replay` wrap the store, the tools and the model from outside. They leave `notes`, which outlast a
kill, and `verdicts` holds those against the promises.
"""
