# Needs only Python 3.11+, make and git: uv goes into .tools, and the project into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked --quiet

.PHONY: run docs test lint test-live sweep bench

# MODEL=openai-chat:gpt-4o-mini uses a hosted model, and skips the local one's packages.
run: $(UV)
	$(UV) sync --locked --inexact --no-dev $(if $(filter-out local:%,$(MODEL)),,--extra local)
	HELPDESK_MODEL='$(MODEL)' .venv/bin/outlast run examples/helpdesk --open

test: $(UV)
	$(RUN) pytest --numprocesses auto --dist worksteal

# MODE=code|container|both. MODEL=openai:gpt-4o-mini uses a hosted model, given its key.
test-live: $(UV)
	$(RUN) python -m tests.lifecycle.live "$${MODE:-both}" "$$MODEL"

# Purges what a crashed run of the golden path has left.
sweep: $(UV)
	$(RUN) python -m tests.lifecycle.sweep

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

docs: $(UV)
	$(RUN) python -m tests.docs.reference

# SECTIONS="hosts faults" picks parts. See docs/performance.md.
bench: $(UV)
	$(RUN) python -m bench $(SECTIONS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.8'
