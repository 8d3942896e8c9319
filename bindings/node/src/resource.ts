import type { Target } from "./calls";

/** What can be closed, and so can be declared with `await using`. */
export class Resource {
  readonly #target: Target;

  /** @internal */
  constructor(target: Target) {
    this.#target = target;
  }

  /** @internal */
  protected get target(): Target {
    return this.#target;
  }

  /** Ends it, and resolves once it is gone. It may be called again. */
  async close(): Promise<void> {
    await this.#target.call("close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
