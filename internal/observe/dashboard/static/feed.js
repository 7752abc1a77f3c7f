// @ts-check
// Keeps cards fresh, and marks them while they are not.

import { Failure } from "./api.js";
import { byId } from "./dom.js";

const pauseMs = 1000;
// A node answers within this even when no group does.
const answerMs = 6000;

/**
 * Loads one route again and again. Each has its own loop, so that a slow answer holds up no other.
 * @template Answer
 */
export class Feed {
  /** @type {Date | null} When what is on show was loaded. */
  at = null;
  /** @type {Failure | null} Of the latest load. */
  failure = null;
  /** @type {string | null} What the cards are about, once they show anything. */
  subject = null;
  #asked = 0;
  #turn = 0;
  #timer = 0;

  /**
   * @param {object} source
   * @param {string[]} source.cards Their ids.
   * @param {() => string} source.subject What the viewer wants to see.
   * @param {(subject: string) => Promise<Answer | Failure>} source.load
   * @param {(answer: Answer | Failure, subject: string) => void} source.show Gets a failure only if no earlier answer can stand in.
   * @param {() => void} source.loaded
   */
  constructor(source) {
    this.source = source;
  }

  get stale() {
    return this.at !== null && (this.failure !== null || Date.now() - this.at.getTime() > pauseMs + answerMs);
  }

  /** Whether the node has failed or hangs. Data is also stale after the tab was hidden, which is not the node's fault. */
  get broken() {
    return this.failure !== null || (this.stale && Date.now() - this.#asked > answerMs);
  }

  /** Loads at once, and drops an answer that is on its way. */
  async refresh() {
    const mine = ++this.#turn;
    clearTimeout(this.#timer);
    this.#asked = Date.now();
    try {
      if (document.hidden || byId("main").hidden) return;
      const subject = this.source.subject();
      const answer = await this.source.load(subject);
      if (mine === this.#turn) this.#take(answer, subject);
    } finally {
      if (mine === this.#turn) this.#timer = setTimeout(() => this.refresh(), pauseMs);
    }
  }

  /**
   * @param {Answer | Failure} answer
   * @param {string} subject
   */
  #take(answer, subject) {
    this.failure = answer instanceof Failure ? answer : null;
    if (!this.failure || !this.at || subject !== this.subject) {
      [this.at, this.subject] = [this.failure ? null : new Date(), subject];
      this.source.show(answer, subject);
    }
    this.source.loaded();
  }

  mark() {
    for (const { dataset } of this.source.cards.map(byId)) {
      if (this.stale) dataset.stale = `Not current. This is from ${this.at?.toLocaleTimeString()}.`;
      else delete dataset.stale;
    }
  }
}
