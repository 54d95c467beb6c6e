// Signing in and out.

import { hasKey, request, useKey, whenUnauthorized } from "./api.js";
import { refreshList } from "./list.js";
import { deliver, restoreOutbox } from "./outbox.js";
import { change, state } from "./state.js";
import { keep } from "./storage.js";
import { followConversation } from "./transcript.js";

export async function begin() {
  whenUnauthorized(askForKey);
  try {
    const me = await request("me");
    const [models, features] = await Promise.all([request("models"), request("page/features")]);
    const agents = models.data.map((model) => ({ name: model.id, ...model.outlast }));
    change({ screen: "chat", me, agents, agent: agents[0].name, faults: features.faults });
  } catch (refusal) {
    if (refusal.status !== 401) change({ screen: "refused", refusal: refusal.message });
    return;
  }
  restoreOutbox();
  refreshList();
  followConversation();
  deliver();
}

export function signIn(secret, lasting) {
  if (!/^[!-~]+$/.test(secret)) {
    change({ refusal: "That is not an API key. Paste the whole key, and nothing else." });
    return;
  }
  useKey(secret, { lasting });
  begin();
}

export function signOut() {
  for (const name of ["key", "outbox", "drafts"]) keep(name, null);
  location.replace(location.pathname);
}

function askForKey(refusal) {
  if (state.screen === "key" && !hasKey()) return; // several requests may learn it at once
  const why = hasKey() ? refusal.message : "";
  useKey(null);
  change({ screen: "key", refusal: why, transcript: null, conversations: null });
  followConversation();
}
