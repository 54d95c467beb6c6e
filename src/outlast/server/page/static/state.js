// What the page knows. Whoever changes it calls `redraw`, and views only read it.

export const state = {
  screen: "loading", // or "key", "refused", "chat"
  refusal: "", // why the key or the caller was turned away
  me: null,
  agents: [],
  faults: null, // null unless the host runs with --faults
  unreachable: new Map(), // for each activity that is waiting for the host: why

  conversations: null,
  listPages: 1,
  listHasMore: false,
  needsPerson: false,
  menuOpen: false,

  conversationId: null,
  transcript: null,
  missing: "", // why the conversation cannot be shown
  clockOffsetMs: 0, // the host's clock minus ours
  awayFromEnd: false,

  agent: null, // for a new conversation
  drafts: {},
  outbox: [],
  landing: null, // the message that was accepted last, until the transcript shows it
  problem: "", // why the latest command was refused
  local: new Map(), // what only this tab knows of a turn: open panels, choices, a fetched diff
};

let draw = () => {};
let scheduled = false;

export function drawWith(callback) {
  draw = callback;
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    draw();
  });
}

export function change(fields) {
  Object.assign(state, fields);
  redraw();
}

export const localOf = (turnId) => state.local.get(turnId) ?? NOTHING;
const NOTHING = {};

export function changeLocal(turnId, fields) {
  state.local.set(turnId, { ...localOf(turnId), ...fields });
  redraw();
}

export const may = (permission) => state.me.permissions.includes(permission);
export const hostNow = () => Date.now() + state.clockOffsetMs;
