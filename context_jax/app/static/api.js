// Requests to the server, whose failures come back in words that can be shown.

const EXPLANATIONS = {
  0: "The connection to the server is lost. Your work is still here. Check that " +
    "python -m context_jax.app is running, and try again.",
  413: "That is too much to send at once. For a larger file, use python -m context_jax.predict.",
  500: "The server failed. Its terminal says why.",
};

export class Failure extends Error {
  /** `status` is HTTP's, or 0 if there was no answer. */
  constructor(status, detail) {
    super(EXPLANATIONS[status] ?? detail ?? `The server answered with status ${status}.`);
    this.status = status;
  }
}

/** The answer's headers, and its body: parsed if it is JSON, and else a blob. */
export async function request(path, options = {}) {
  let response, body;
  try {
    response = await fetch(path, options);
    const isJson = response.headers.get("Content-Type") === "application/json";
    body = await (isJson ? response.json() : response.blob());
  } catch {
    options.signal?.throwIfAborted();
    throw new Failure(0);
  }
  if (!response.ok) throw new Failure(response.status, body.detail);
  return { headers: response.headers, body };
}
