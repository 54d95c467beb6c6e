"""The golden path's deadlines. Each leaves the next one out room to tear down and report."""

MODES = ("code", "container")

PHASE_S = {"init": 60, "provision": 60, "deploy": 900, "invoke": 120, "crash": 240, "down": 120}
TEARDOWN_S = 180  # its own, whatever the phases have used
MODE_S = 1740
RUN_S = 3900
