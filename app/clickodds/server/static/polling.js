// Asking again and again, without becoming a load on the service.

const SHORTEST_REST = 2000;
const REST_PER_WORK = 10; // The summary of a large model takes a while.

/** Make `work` run one at a time. Calls made meanwhile come to one more run. */
export function serial(work) {
  let running = null;
  let wanted = false;
  async function drain() {
    while (wanted) {
      wanted = false;
      await work();
    }
  }
  return () => {
    wanted = true;
    return (running ??= drain().finally(() => (running = null)));
  };
}

/** Repeat `work` while the tab is visible and it returns true. Returns a way to run it now. */
export function poll(work) {
  let timer;
  const now = serial(async () => {
    clearTimeout(timer);
    const began = performance.now();
    if (document.hidden || !(await work())) return;
    timer = setTimeout(now, Math.max(SHORTEST_REST, REST_PER_WORK * (performance.now() - began)));
  });
  document.addEventListener("visibilitychange", now);
  now();
  return now;
}
