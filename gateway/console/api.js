// Calls to the REST API, which the session cookie and its proof authorize.

const PROOF = "login-proof";

/** An error in PostgreSQL's form. */
export class ApiError extends Error {
  /** @param {Failure} failure @param {number} status */
  constructor(failure, status) {
    super(failure.message);
    this.failure = failure;
    this.status = status;
  }
}

/**
 * A 401 also raises the window's `logged-out` event, except where the session itself is asked about.
 * @template T
 * @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function call(method, path, body, signal) {
  const proof = localStorage.getItem(PROOF) ?? "";
  const headers = { "Content-Type": "application/json", "X-Requested-With": "console", "X-Login-Proof": proof };
  const response = await fetch(`api/v1/${path}`, { method, headers, body: JSON.stringify(body), signal });
  const answer = response.status === 204 ? null : await response.json();
  if (path === "session" && answer?.proof) localStorage.setItem(PROOF, answer.proof);
  if (response.ok) return answer;
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("logged-out"));
  throw new ApiError(answer, response.status);
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export function get(path, signal) {
  return call("GET", path, undefined, signal);
}

/** The API's path of a cube, and the console's. @param {string} name */
export function cubePath(name) {
  return `cubes/${encodeURIComponent(name)}`;
}

/** @param {unknown} error @returns {Failure} */
export function failureOf(error) {
  if (error instanceof ApiError) return error.failure;
  return { message: "could not reach the gateway", detail: String(error) };
}
