// Keeps the latest answer to a question. It never asks twice at once, and less often when answers are slow to come.

const REST_PER_WORK = 4;
// Beyond the 8 seconds after which the API gives up on an overview by itself.
const LATE_MS = 10_000;

export class Poller {
  value = null;
  // When `value` came.
  at = null;
  // Why there is no newer one.
  error = null;
  #ask;
  #hear;
  #everyMs;
  #timer;
  #round = 0;

  // `ask` gets the previous value. Without `everyMs` it asks only when told to.
  constructor(ask, hear, everyMs) {
    this.#ask = ask;
    this.#hear = hear;
    this.#everyMs = everyMs;
  }

  async now() {
    this.stop();
    const round = this.#round;
    const began = performance.now();
    this.#timer = setTimeout(() => this.#learn({ error: new Error("The API has not answered yet.") }), LATE_MS);
    const result = await this.#ask(this.value).then(
      (value) => ({ value, at: value === this.value ? this.at : new Date().toISOString(), error: null }),
      (error) => ({ error }),
    );
    if (round !== this.#round) return;
    clearTimeout(this.#timer);
    if (this.#everyMs) {
      const rest = Math.min(REST_PER_WORK * (performance.now() - began), REST_PER_WORK * this.#everyMs);
      this.#timer = setTimeout(() => this.now(), Math.max(this.#everyMs, rest));
    }
    this.#learn(result);
  }

  // Also drops the answer that is on its way.
  stop() {
    clearTimeout(this.#timer);
    this.#round += 1;
  }

  #learn(news) {
    Object.assign(this, news);
    this.#hear();
  }
}
