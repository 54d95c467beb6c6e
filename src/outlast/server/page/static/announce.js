// Tells a screen reader what has happened, once for each change. Streamed text is never live.

const MOST_CHARS = 600;

export function announce(text) {
  // A new node, so that the same words are spoken again.
  const line = document.createElement("p");
  line.textContent = text;
  document.getElementById("announcer").replaceChildren(line);
}

export function announceChanges(turnsBefore, after) {
  for (const id of after.started) {
    const turn = after.turns[id];
    const earlier = turnsBefore[id];
    const isNews = earlier || id === after.head;
    if (!isNews || (earlier?.status === turn.status && earlier.attempt === turn.attempt)) continue;
    announce(describe(turn));
  }
}

function describe(turn) {
  if (!turn.ending) return `${turn.agent} is working.`;
  if (turn.ending.failure) return `The turn failed. ${turn.ending.failure.message}`;
  if (turn.status !== "completed") return "The turn stopped before it was finished.";
  const asking = turn.parts.filter((part) => part.waits_for === "approver");
  if (asking.length) return `Approval needed for ${asking.map((part) => part.name).join(", ")}.`;
  const text = turn.parts.findLast((part) => part.type === "text" && !part.superseded)?.text ?? "";
  const more = text.length > MOST_CHARS ? "… The rest is in the conversation." : "";
  return `${turn.agent} answered: ${text.slice(0, MOST_CHARS)}${more}`;
}
