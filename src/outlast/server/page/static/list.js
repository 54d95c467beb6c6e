// Keeps the list of conversations fresh. It polls, since a stream would hold a second connection.

import { request } from "./api.js";
import { change, state } from "./state.js";

const POLL_MS = 2000;
const PAGE_SIZE = 50;

let current = new AbortController();
let timer;

export async function refreshList() {
  current.abort();
  clearTimeout(timer);
  if (state.screen !== "chat" || document.hidden) return;
  const { signal } = (current = new AbortController());
  try {
    change(await readPages(signal));
    if (state.faults) change(await request("page/features", { signal }));
  } catch {
    // A newer refresh took over, or the conversation that a page follows has just been deleted.
  }
  if (!signal.aborted) timer = setTimeout(refreshList, POLL_MS);
}

export function filterList(needsPerson) {
  change({ needsPerson, conversations: null, listPages: 1 });
  refreshList();
}

export function extendList() {
  state.listPages += 1;
  refreshList();
}

async function readPages(signal) {
  const query = new URLSearchParams({ limit: PAGE_SIZE, needs_attention: state.needsPerson });
  const found = new Map(); // one that moves between two requests may be on both pages
  let listHasMore = true;
  for (let pages = 0; listHasMore && pages < state.listPages; pages++) {
    const page = await request(`conversations?${query}`, { signal });
    for (const each of page.data) found.set(each.id, { id: each.id, ...each.outlast });
    query.set("after", page.last_id);
    listHasMore = page.has_more;
  }
  return { conversations: [...found.values()], listHasMore };
}
