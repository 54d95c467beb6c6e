// Messages on their way. Each is saved with its Idempotency-Key before it is first sent, so
// neither an outage nor a reload loses it or sends it twice.

import { request } from "./api.js";
import { refreshList } from "./list.js";
import { change, redraw, state } from "./state.js";
import { keep, recall } from "./storage.js";
import { open } from "./transcript.js";

const LANDING_MS = 2000;

let delivering = false;

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const draftOf = (conversationId) => state.drafts[`for ${conversationId}`] ?? "";

export function setDraft(conversationId, text) {
  state.drafts[`for ${conversationId}`] = text || undefined;
  keep("drafts", state.drafts);
  redraw();
}

export function restoreOutbox() {
  // Keys are per owner, so under another owner's name a message would count as new.
  const own = (recall("outbox") ?? []).filter((message) => message.owner === state.me.owner);
  change({ outbox: own, drafts: recall("drafts") ?? {} });
}

/** Those of the open conversation. */
export function unsent() {
  const messages = [state.landing, ...state.outbox];
  return messages.filter((each) => each?.conversationId === state.conversationId);
}

export function send(text, ifBusy) {
  const { conversationId, me } = state;
  const body = {
    model: conversationId ? state.transcript.agent || state.agent : state.agent,
    conversation: conversationId,
    input: text,
    if_busy: ifBusy,
    background: true,
  };
  setOutbox([...state.outbox, { key: newKey(), owner: me.owner, conversationId, body }]);
  setDraft(conversationId, "");
  change({ problem: "" });
  deliver();
}

/** One at a time, so that they arrive in order. */
export async function deliver() {
  if (delivering) return;
  delivering = true;
  for (let message; state.screen === "chat" && (message = state.outbox[0]);) {
    try {
      const headers = { "idempotency-key": message.key };
      accepted(message, await request("responses", { body: message.body, headers }));
    } catch (refusal) {
      if (refusal.status === 401) break; // it goes out after the next sign-in
      handBack(message, refusal);
    }
    setOutbox(state.outbox.filter((other) => other.key !== message.key));
  }
  delivering = false;
}

function accepted(message, turn) {
  const landing = { ...message, conversationId: turn.conversation.id, turnId: turn.id };
  if (!state.transcript?.turns[turn.id]) change({ landing });
  setTimeout(() => state.landing === landing && change({ landing: null }), LANDING_MS);
  if (!message.conversationId && !state.conversationId) {
    setDraft(turn.conversation.id, draftOf(null));
    setDraft(null, "");
    open(turn.conversation.id);
  }
  refreshList();
}

function handBack({ conversationId, body }, refusal) {
  setDraft(conversationId, [body.input, draftOf(conversationId)].filter(Boolean).join("\n\n"));
  change({ problem: `Your message was not sent. ${refusal.message}` });
}

function setOutbox(outbox) {
  keep("outbox", outbox);
  change({ outbox });
}
