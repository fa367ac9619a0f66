// The line's present state, polled once for the whole page.

import { get } from "./api.js";

const EVERY_MS = 500;
const LOST_AFTER_MS = 3000;

const listeners = new Set();
let line = null;
let heardAt = Date.now();

/** Calls `listener({ line, silentS })` now and twice a second. `silentS` is 0 while the service answers. */
export function follow(listener, signal) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
  listener(state());
}

function state() {
  // The wall clock, since the page's own stands still while a tablet sleeps.
  const silentMs = Math.abs(Date.now() - heardAt);
  return { line, silentS: silentMs > LOST_AFTER_MS ? silentMs / 1000 : 0 };
}

function tell() {
  for (const listener of listeners) listener(state());
}

let isAsking = false;

async function poll() {
  if (document.hidden) return;
  // Said before the next answer is awaited, since that may never come.
  if (state().silentS) tell();
  if (isAsking) return;
  isAsking = true;
  const answer = await get("api/line", LOST_AFTER_MS).catch(() => null);
  isAsking = false;
  if (!answer) return;
  if (line && line.status.version !== answer.status.version) location.reload();
  [line, heardAt] = [answer, Date.now()];
  tell();
}

setInterval(poll, EVERY_MS);
document.addEventListener("visibilitychange", poll);
poll();
