// Retries or cancels a selection: first a plan to confirm, then one request at a time.

import { request } from "./api.js";
import { changeOperations, refreshOperations } from "./operations.js";
import { newKey } from "./outbox.js";
import { state } from "./state.js";

const PAUSE_MS = 200; // many retries at once could bring down the provider that has just come back

const UNDECIDED = "A call's outcome is unknown. Open the turn to decide about it.";

const ACTIONS = {
  retry: {
    whyNot: (turn) => (!turn.resumable ? "It has not failed." : turn.undecided && UNDECIDED),
    // With `attempt` the host refuses if the turn has failed anew, perhaps with an unknown outcome.
    async send({ id, attempt }, signal) {
      await request(`responses/${id}/retry`, { body: { attempt }, signal });
    },
  },
  cancel: {
    whyNot: (turn) => (!turn.state ? "It was already over." : turn.undecided && UNDECIDED),
    // The plan may be minutes old, so the host refuses if the turn is no longer as it was shown.
    async send({ id, attempt, status }, signal) {
      const condition = new URLSearchParams({ attempt, known_outcomes: true });
      if (status !== "queued") condition.set("status", status); // each cancel lets another start
      await request(`responses/${id}/cancel?${condition}`, { body: {}, signal });
    },
  },
};

let running = new AbortController();

export function plan(action, turns) {
  const judged = turns.map((turn) => ({ turn, why: ACTIONS[action].whyNot(turn) }));
  const todo = judged.filter(({ why }) => !why).map(({ turn }) => turn);
  const left = judged.filter(({ why }) => why);
  changeOperations({ batch: { action, stage: "planned", todo, left, done: 0, refused: [] } });
}

export async function carryOut() {
  let { batch } = state.operations;
  if (batch.stage !== "planned") return;
  const { action, todo } = batch;
  const changeBatch = (fields) => {
    const isShown = state.operations.batch === batch; // not once the key has been refused
    batch = { ...batch, ...fields };
    if (isShown) changeOperations({ batch });
  };
  const { signal } = (running = new AbortController());
  changeOperations({ selected: new Set() });
  changeBatch({ stage: "running" });
  for (const [place, turn] of todo.entries()) {
    if (place > 0) await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (signal.aborted) break;
    try {
      await ACTIONS[action].send(turn, signal);
      changeBatch({ done: batch.done + 1 });
    } catch (refusal) {
      const why = signal.aborted ? "No answer came in time. It may have gone through." : null;
      const refused = [...batch.refused, { turn, why: why ?? refusal.message }];
      changeBatch({ refused });
    }
  }
  changeBatch({ stage: "over" });
  refreshOperations();
}

export const stopBatch = () => running.abort();
export const dismissBatch = () => changeOperations({ batch: null });

export async function runSchedule(name) {
  const options = { body: {}, headers: { "idempotency-key": newKey() } };
  try {
    await request(`schedules/${encodeURIComponent(name)}/run`, options);
    changeOperations({ scheduleNote: { text: `Started a turn of ${name}.` } });
  } catch (refusal) {
    changeOperations({ scheduleNote: { text: refusal.message, refused: true } });
  }
  refreshOperations();
}
