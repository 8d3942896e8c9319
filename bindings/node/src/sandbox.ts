/** The entry point. */

import { type Target, functions } from "./calls";
import type { Argv, CellOptions, PlimsollOptions, PoolOptions, TemplateOptions } from "./options";
import { type RunOptions, type SandboxOptions, type Tier, words } from "./options";
import { Pool } from "./pool";
import { Child } from "./processes";
import { type Evaluation, Result, type ResultRecord, evaluation } from "./results";
import { Session } from "./session";
import { Template } from "./template";

/** Runs code on the first backend that meets the floor. Below the floor, nothing runs. Keep one for as long as you can. */
export class Plimsoll {
  readonly #target: Target;

  constructor(floor: Tier, options: PlimsollOptions = {}) {
    this.#target = functions.child(functions.now("open", { ...options, floor }));
  }

  /** Runs one command in a new sandbox. */
  async run(argv: Argv, options: RunOptions = {}): Promise<Result> {
    return new Result((await this.#target.call<ResultRecord>("run", { ...options, argv: words(argv) })).value);
  }

  /** Starts one command in a new sandbox, to stream its input and output. */
  async spawn(argv: Argv, options: RunOptions = {}): Promise<Child> {
    return new Child(this.#target, await this.#target.call("spawn", { ...options, argv: words(argv) }), options.signal);
  }

  /** Runs a snippet in a new sandbox. */
  async eval(code: string, options: CellOptions & SandboxOptions = {}): Promise<Evaluation> {
    return evaluation(await this.#target.call("eval", { ...options, code }));
  }

  /** Opens a sandbox for several commands and cells. */
  async session(options: SandboxOptions = {}): Promise<Session> {
    return new Session(this.#target, await this.#target.call("session", { ...options }));
  }

  /** Keeps `count` sandboxes ready. */
  async pool(count: number, options: PoolOptions = {}): Promise<Pool> {
    return new Pool(this.#target.child(await this.#target.call("pool", { ...options, count })));
  }

  /** Imports Python modules once. Each run of the template gets a copy, in a new sandbox. */
  async template(options: TemplateOptions = {}): Promise<Template> {
    return new Template(this.#target.child(await this.#target.call("template", { ...options })));
  }

  /** Waits until the sandboxes of finished runs are gone. A normal exit does that by itself. */
  async drain(): Promise<void> {
    await this.#target.call("drain");
  }
}
