// The JSON API. Its address is relative to the page's, so that any path prefix works.

import { token } from "./token.js";

const PATIENCE_MS = 30_000;
const LARGEST_PAGE = 1000;

export class ApiError extends Error {
  /** The status is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** For `catch`: a refusal of what was asked becomes {refusal}, for the view to show in place of the answer. */
export function refused(error) {
  if (![400, 403, 404].includes(error.status)) throw error;
  return { refusal: error };
}

export class Api {
  constructor(signal) {
    this.signal = signal;
  }

  async get(path, parameters = {}) {
    const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
    const request = {
      // Not Authorization, which the API server's service proxy drops.
      headers: token() ? { "X-Rouse-Token": token() } : {},
      cache: "no-store",
      redirect: "error",
      signal: AbortSignal.any([this.signal, AbortSignal.timeout(PATIENCE_MS)]),
    };
    const response = await fetch(`api/v1/${path}${query && `?${query}`}`, request).catch(() => {
      throw new ApiError(0, "Rouse does not answer");
    });
    const body = await response.json().catch(() => null);
    if (response.ok && body) return body;
    // A proxy's own refusal has no `error`, and may not be JSON.
    throw new ApiError(response.status, body?.error ?? body?.message ?? `unreadable answer (HTTP ${response.status})`);
  }

  /** Every page of a list, as one. */
  async all(path) {
    const whole = await this.get(path, { limit: LARGEST_PAGE });
    while (whole.continue) {
      const page = await this.get(path, { limit: LARGEST_PAGE, continue: whole.continue });
      whole.items.push(...page.items);
      whole.continue = page.continue;
    }
    return whole;
  }
}
