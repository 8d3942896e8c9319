import type { Abortable } from "./options";
import { Resource } from "./resource";

/** Keeps sandboxes ready. Each run, snippet or session with the same options takes one. */
export class Pool extends Resource {
  /** How many are waiting now. */
  get ready(): number {
    return this.target.now<{ ready: number }>("state").value.ready;
  }

  /** The bytes that they hold. */
  get memory(): number {
    return this.target.now<{ memory: number }>("state").value.memory;
  }

  /** Waits until it is full again. */
  async filled(options: Abortable = {}): Promise<void> {
    await this.target.call("filled", { ...options });
  }
}
