/** Commands that are running. */

import { constants } from "node:os";

import type { Reply, Target } from "./calls";
import type { Abortable, Data, Time } from "./options";
import { type PortRecord, type PublishedPort, publishedPort } from "./ports";
import { Resource } from "./resource";
import { Result, type ResultRecord } from "./results";

/** A piece of a command's output. Pieces can split a character. */
export interface Output {
  stream: "stdout" | "stderr";
  data: Buffer;
}

export interface WaitOptions extends Abortable {
  /** The command runs on afterwards. For output or a port, the default is 30 seconds. */
  timeout?: Time;
}

/** The signal that it was started with kills it. Its `read` and `wait` then reject. */
export class Process extends Resource {
  readonly #signal: AbortSignal | undefined;
  #wasAborted = false;
  readonly #abort = (): void => {
    this.#wasAborted = true;
    void this.kill();
  };

  /** @internal */
  constructor(target: Target, signal: AbortSignal | undefined) {
    super(target);
    this.#signal = signal;
    if (signal?.aborted) this.#abort();
    signal?.addEventListener("abort", this.#abort);
  }

  /** Writes to its standard input, waiting while the program does not read. */
  async write(data: Data, options: Abortable = {}): Promise<void> {
    await this.target.call("write", { ...options, data });
  }

  /** Ends its input. At a terminal, that is Ctrl-D. */
  async closeStdin(): Promise<void> {
    await this.target.call("close_stdin");
  }

  /** Sends a signal to its process group, or to the foreground of its terminal. */
  async signal(signal: NodeJS.Signals | number): Promise<void> {
    const number = typeof signal === "number" ? signal : constants.signals[signal];
    if (number === undefined) throw new RangeError(`there is no signal ${signal}: use a name such as SIGTERM`);
    await this.target.call("signal", { number });
  }

  /** Changes the size of its terminal. */
  async resize(columns: number, rows: number): Promise<void> {
    await this.target.call("resize", { size: [columns, rows] });
  }

  /** Kills it, and every process that it started. With a signal, it sends that instead, as Node's `kill` does. */
  async kill(signal?: NodeJS.Signals | number): Promise<void> {
    await (signal === undefined || signal === "SIGKILL" ? this.target.call("kill") : this.signal(signal));
  }

  /**
   * Ends its input, and waits for its end. The result has its output from the start.
   *
   * If the wait times out or is aborted, the command runs on. A job's terminal stays open.
   */
  async wait(options: WaitOptions = {}): Promise<Result> {
    const { value } = await this.target.call<ResultRecord>("wait", { ...options });
    this.ended();
    return new Result(value);
  }

  /** @internal */
  protected ended(): void {
    this.#signal?.removeEventListener("abort", this.#abort);
    if (this.#wasAborted) throw this.#signal?.reason;
  }

  override async close(): Promise<void> {
    this.#signal?.removeEventListener("abort", this.#abort);
    await super.close();
  }
}

/** A command to stream. Iterate over it for its output. Closing or losing it kills the command. */
export class Child extends Process {
  /** The ports that its own sandbox has published. */
  readonly published: readonly PublishedPort[];

  /** @internal */
  constructor(parent: Target, reply: Reply<PortRecord[]>, signal: AbortSignal | undefined) {
    super(parent.child(reply), signal);
    this.published = reply.value.map(publishedPort);
  }

  /** The next piece of output, or null at its end. While nobody reads, the program blocks. */
  async read(options: Abortable = {}): Promise<Output | null> {
    const { value, blobs } = await this.target.call<Output["stream"] | null>("read", { ...options });
    if (!value) this.ended();
    return value && { stream: value, data: blobs[0] };
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Output, void> {
    for (let output = await this.read(); output; output = await this.read()) yield output;
  }
}

/** A command in the background of a session. Nobody has to read its output. Closing it kills it. */
export class Job extends Process {
  /** Names it in its session, and in the forks of that. */
  readonly id: number;

  /** @internal */
  constructor(parent: Target, reply: Reply<number>, signal?: AbortSignal) {
    super(parent.child(reply), signal);
    this.id = reply.value;
  }

  get isRunning(): boolean {
    return this.target.now<boolean>("is_running").value;
  }

  /** Its output since the last call, up to 1 MiB of each stream. */
  async takeOutput(): Promise<{ stdout: Buffer; stderr: Buffer }> {
    const [stdout, stderr] = (await this.target.call("take_output")).blobs;
    return { stdout, stderr };
  }

  /** Makes the next `waitForOutput` pass over all that it has printed so far. */
  async skipOutput(): Promise<void> {
    await this.target.call("skip_output");
  }

  /** What its terminal shows, as plain text, or null if it has no terminal. */
  async screen(): Promise<string | null> {
    return (await this.target.call<string | null>("screen")).value;
  }

  /** Waits for a match of a regular expression in its output, and gives the matched text. */
  async waitForOutput(pattern: string | RegExp, options: WaitOptions = {}): Promise<string> {
    if (pattern instanceof RegExp) {
      const flags = pattern.flags.replace(/[^ims]/g, "");
      pattern = (flags && `(?${flags})`) + pattern.source;
    }
    return (await this.target.call<string>("wait_for_output", { ...options, pattern })).value;
  }

  /** Waits until a server accepts connections on this port of the sandbox. */
  async waitForPort(port: number, options: WaitOptions = {}): Promise<void> {
    await this.target.call("wait_for_port", { ...options, port });
  }
}
