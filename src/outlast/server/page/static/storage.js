// What outlives a reload. Hosts that are mounted under one origin each keep their own.

const named = (name) => `outlast:1:${location.pathname}:${name}`;

export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(named(name)) ?? localStorage.getItem(named(name)));
  } catch {
    return null;
  }
}

/** For this tab, or with `lasting` for the whole browser. Null forgets. */
export function keep(name, value, { lasting = false } = {}) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(named(name));
    const storage = lasting ? localStorage : sessionStorage;
    if (value !== null) storage.setItem(named(name), JSON.stringify(value));
  } catch {
    // Storage may be full or switched off. The page works without it until a reload.
  }
}
