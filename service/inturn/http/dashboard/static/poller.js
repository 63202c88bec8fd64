// Asks again and again, never twice at once, and less often when answers are slow to come.

const REST_PER_WORK = 4;

export class Poller {
  #ask;
  #hear;
  #everyMs;
  #timer;
  #round = 0;

  // `hear` gets {value} or {error}. Without `everyMs` it asks only when told to.
  constructor(ask, hear, everyMs) {
    this.#ask = ask;
    this.#hear = hear;
    this.#everyMs = everyMs;
  }

  async now() {
    this.stop();
    const round = this.#round;
    const began = performance.now();
    const result = await this.#ask().then(
      (value) => ({ value }),
      (error) => ({ error }),
    );
    if (round !== this.#round) return;
    if (this.#everyMs) {
      const rest = Math.min(REST_PER_WORK * (performance.now() - began), REST_PER_WORK * this.#everyMs);
      this.#timer = setTimeout(() => this.now(), Math.max(this.#everyMs, rest));
    }
    this.#hear(result);
  }

  // Also drops the answer that is on its way.
  stop() {
    clearTimeout(this.#timer);
    this.#round += 1;
  }
}
