// Requests to the server.

const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** A `status` of 0 means that no answer came. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether the server has certainly not acted on the request. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }
}

function noAnswer() {
  throw new ApiError(0, "The server is not answering.");
}

/** A GET with `query`, or a POST with `body`. */
export async function api(path, { query, body } = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(noAnswer);
  const answer = await response.json().catch(noAnswer);
  if (!response.ok) throw new ApiError(response.status, answer.detail);
  return answer;
}

/** For a `catch`, so that a fault of the page's own is not shown as the server's. */
export function asApiError(error) {
  if (error instanceof ApiError) return error;
  throw error;
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
