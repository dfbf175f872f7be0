// Calls to the service, with the token that this tab keeps.

export const token = {
  get: () => sessionStorage.getItem("clickodds-token"),
  set: (value) => sessionStorage.setItem("clickodds-token", value),
};

class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// Paths are relative, so that the page also works behind a proxy that adds a prefix.
async function request(path, options) {
  const headers = token.get() ? { authorization: `Bearer ${token.get()}` } : {};
  if (options?.body) headers["content-type"] = "application/json";
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `The reply was ${response.status}.`);
}

export async function get(path, query = {}) {
  const signal = AbortSignal.timeout(30_000);
  return (await request(`${path}?${new URLSearchParams(query)}`, { signal })).json();
}

export async function post(path, body) {
  return (await request(path, { method: "POST", body })).json();
}

/** Save a reply as a file. A plain link could not carry the token. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
