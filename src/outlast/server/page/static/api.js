// Requests to the host. Each is safe to repeat, so they wait out an outage instead of failing.

import { redraw, state } from "./state.js";
import { keep, recall } from "./storage.js";

const SILENCE_MS = 40_000; // a stream has a keep-alive every 15 s, and a diff may take 30 s
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 2000;

let key = recall("key");
let onUnauthorized = () => {};

/** The host said no, and would say so again. */
class Refusal extends Error {
  constructor(status, error) {
    super(error?.message ?? `The request was answered with status ${status}.`);
    this.status = status;
    this.code = error?.code;
  }
}

class Unavailable extends Error {}

export const hasKey = () => key !== null;

export function useKey(secret, options) {
  key = secret;
  keep("key", secret, options);
}

export function whenUnauthorized(callback) {
  onUnauthorized = callback;
}

export function request(path, options = {}) {
  return insist(options.signal, async (connection) => {
    const response = await send(path, options, connection);
    return response.json();
  });
}

/** Calls `onFrame` for each server-sent event, across reconnects, until `signal` aborts. */
export function follow(path, signal, onFrame) {
  return insist(signal, async (connection) => {
    const response = await send(path, {}, connection);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let read; !(read = await reader.read()).done;) {
      connection.alive();
      const lines = read.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) {
        if (!line.startsWith("data: ")) continue;
        const frame = JSON.parse(line.slice("data: ".length));
        if (!frame.error) onFrame(frame); // after an error, asking again gets its status
      }
    }
    throw new Unavailable();
  });
}

async function send(path, { method, body, headers }, { signal }) {
  const response = await fetch(`v1/${path}`, {
    method: method ?? (body ? "POST" : "GET"),
    body: body && JSON.stringify(body),
    headers: {
      ...(body && { "content-type": "application/json" }),
      ...(key && { authorization: `Bearer ${key}` }),
      ...headers,
    },
    cache: "no-store",
    signal,
  });
  if (response.ok) return response;
  const error = (await response.json().catch(() => null))?.error;
  if (response.status >= 500 || error?.code === "rate_limit_exceeded") {
    throw new Unavailable(error?.message);
  }
  const refusal = new Refusal(response.status, error);
  if (response.status === 401) onUnauthorized(refusal);
  throw refusal;
}

async function insist(signal, attempt) {
  const activity = Symbol();
  const reached = () => state.unreachable.delete(activity) && redraw();
  let pauseMs = FIRST_PAUSE_MS;
  try {
    for (;;) {
      signal?.throwIfAborted();
      const connection = new AbortController();
      const hangUp = () => connection.abort();
      let watchdog = setTimeout(hangUp, SILENCE_MS);
      const alive = () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(hangUp, SILENCE_MS);
        pauseMs = FIRST_PAUSE_MS;
        reached();
      };
      signal?.addEventListener("abort", hangUp);
      try {
        return await attempt({ signal: connection.signal, alive });
      } catch (error) {
        if (error instanceof Refusal || signal?.aborted) throw error;
        state.unreachable.set(activity, error instanceof Unavailable ? error.message : "");
        redraw();
      } finally {
        signal?.removeEventListener("abort", hangUp);
        clearTimeout(watchdog);
        hangUp();
      }
      await new Promise((resolve) => setTimeout(resolve, pauseMs * (0.5 + Math.random() / 2)));
      pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS);
    }
  } finally {
    reached();
  }
}
