/** What a command or a cell gave. */

import { type InspectOptions, inspect } from "node:util";

import { type Reply, functions } from "./calls";
import type { Controls, Tier } from "./options";

/** How a command ended. A later release may add more ways. */
export type Termination =
  | "exited"
  | "signaled"
  | "timed_out"
  | "cpu_limit"
  | "memory_limit"
  | "task_limit"
  | "disk_limit"
  | "output_limit"
  | "cancelled"
  | "sandbox_lost"
  | (string & {});

/** A warning about a run that went ahead. Programs decide by its kind. */
export interface Note {
  kind: string;
  text: string;
  /** The option that would allow what was denied. Its value is empty for a switch or a limit. */
  fix?: { setting: string; value: string };
  /** Whether it tells what the host has outside the sandbox's view. */
  revealsHost?: boolean;
}

/** One form of a value that a cell displayed. The code wrote it, so keep it out of pages. */
export interface RichOutput {
  mediaType: string;
  text: string;
}

/** What a command used. A figure that was not measured is null. */
export interface Usage {
  wallMs: number;
  cpuMs: number | null;
  peakMemoryBytes: number | null;
}

/** A request that the code made of its network. */
export interface NetworkRequest {
  allowed: boolean;
  method: string;
  target: string;
  service: string | null;
  reason: string | null;
}

/** @internal */
export interface ResultRecord {
  id: string;
  started_at: string;
  tier: Tier;
  floor: Tier;
  termination: { kind: string; code?: number; signal?: number };
  stdout: string;
  stderr: string;
  stdout_base64?: string;
  stderr_base64?: string;
  stdout_truncated: boolean;
  stderr_truncated: boolean;
  usage: { wall_ms: number; cpu_ms: number | null; peak_memory_bytes: number | null };
  limits_reached: string[];
  files: { name: string; bytes_base64?: string }[];
  uncollected: { name: string; reason: string }[];
  requests?: NetworkRequest[];
  notes?: (Note & { reveals_host?: boolean })[];
  controls: Controls;
  dangers: string[];
  evidence: Record<string, string>;
  backend: { name: string; runtime_version: string };
  image?: string | null;
  saved_image?: string | null;
  user?: string | null;
  class?: string | null;
  labels?: Record<string, string>;
  unlogged?: string | null;
}

/** How a command ended, what it printed, and the wall that it ran behind. */
export class Result {
  /** The tier that was observed. */
  readonly tier: Tier;
  /** The tier that was demanded. */
  readonly floor: Tier;
  readonly termination: Termination;
  /** The program's own exit status, or null if it did not exit by itself. */
  readonly exitCode: number | null;
  /** The number of the signal that ended it, unless Plimsoll sent that. */
  readonly signal: number | null;
  /** Whether it exited with status 0. */
  readonly success: boolean;
  /** Standard output as UTF-8, with U+FFFD for what is not. */
  readonly stdoutText: string;
  readonly stderrText: string;
  /** Whether the middle of standard output was left out. */
  readonly stdoutTruncated: boolean;
  readonly stderrTruncated: boolean;
  readonly usage: Usage;
  /** The limits that are known to have stopped the program or denied it something. */
  readonly limitsReached: readonly string[];
  readonly requests: readonly NetworkRequest[];
  readonly notes: readonly Note[];
  /** A control that is not listed is absent. */
  readonly controls: Controls;
  readonly dangers: readonly string[];
  /** What was observed at launch, for people to read. */
  readonly evidence: Readonly<Record<string, string>>;
  readonly backend: string;
  readonly runtimeVersion: string;
  /** The image's digest. */
  readonly image: string | null;
  /** The digest of the image that `saveImage` saved. If it is missing, a note says why. */
  readonly savedImage: string | null;
  readonly user: string | null;
  readonly class: string | null;
  readonly labels: Readonly<Record<string, string>>;
  /** Why the end of the run is missing from the audit log, if it is. */
  readonly unlogged: string | null;
  readonly id: string;
  readonly startedAt: Date;
  readonly #record: ResultRecord;

  /** @internal */
  constructor(record: ResultRecord) {
    const { termination, usage } = record;
    this.#record = record;
    this.tier = record.tier;
    this.floor = record.floor;
    this.termination = termination.kind;
    this.exitCode = termination.code ?? null;
    this.signal = termination.signal ?? null;
    this.success = this.exitCode === 0;
    this.stdoutText = record.stdout;
    this.stderrText = record.stderr;
    this.stdoutTruncated = record.stdout_truncated;
    this.stderrTruncated = record.stderr_truncated;
    this.usage = { wallMs: usage.wall_ms, cpuMs: usage.cpu_ms, peakMemoryBytes: usage.peak_memory_bytes };
    this.limitsReached = record.limits_reached;
    this.requests = record.requests ?? [];
    this.notes = (record.notes ?? []).map(({ fix, reveals_host: revealsHost, ...note }) => ({
      ...note,
      ...(fix && { fix: { ...fix, setting: fix.setting.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()) } }),
      ...(revealsHost && { revealsHost }),
    }));
    this.controls = record.controls;
    this.dangers = record.dangers;
    this.evidence = record.evidence;
    this.backend = record.backend.name;
    this.runtimeVersion = record.backend.runtime_version;
    this.image = record.image ?? null;
    this.savedImage = record.saved_image ?? null;
    this.user = record.user ?? null;
    this.class = record.class ?? null;
    this.labels = record.labels ?? {};
    this.unlogged = record.unlogged ?? null;
    this.id = record.id;
    this.startedAt = new Date(record.started_at);
  }

  /** Reads what `JSON.stringify(result)` or `plimsoll run --json` wrote. */
  static parse(text: string): Result {
    const result = text.trim();
    functions.now("require", { result, floor: "process" });
    return new Result(JSON.parse(result));
  }

  get stdout(): Buffer {
    return exact(this.#record.stdout, this.#record.stdout_base64);
  }

  get stderr(): Buffer {
    return exact(this.#record.stderr, this.#record.stderr_base64);
  }

  /** Each collected file's content by its name, or null if it was written to `into`. */
  get files(): Map<string, Buffer | null> {
    const content = (base64?: string): Buffer | null => (base64 === undefined ? null : Buffer.from(base64, "base64"));
    return new Map(this.#record.files.map((file) => [file.name, content(file.bytes_base64)]));
  }

  /** Why each file that could not be collected was not, by its name. */
  get uncollected(): Map<string, string> {
    return new Map(this.#record.uncollected.map((file) => [file.name, file.reason]));
  }

  /** Returns this result, or throws if it ran behind a weaker wall. */
  require(floor: Tier, controls?: Controls): this {
    functions.now("require", { result: JSON.stringify(this), floor, controls });
    return this;
  }

  /** The stored form, as `plimsoll run --json` prints it. */
  toJSON(): object {
    return this.#record;
  }

  /** @internal */
  [inspect.custom](_depth: number, options: InspectOptions): string {
    const { tier, termination, exitCode, stdoutText, stderrText, notes } = this;
    return `Result ${inspect({ tier, termination, exitCode, stdoutText, stderrText, notes }, options)}`;
  }
}

/** What a cell gave. */
export interface Evaluation {
  result: Result;
  /** The value of the last expression, as its language prints it. */
  value: string | null;
  traceback: string | null;
  /** The PNGs that it drew. */
  pictures: Buffer[];
  /** Tables, drawings and other forms of what it displayed. */
  displays: RichOutput[];
  /** Whether it ran in a new interpreter. */
  fresh: boolean;
  /** Whether the variables are still there for the next cell. */
  stateKept: boolean;
}

/** @internal */
export type EvaluationRecord = Pick<Evaluation, "value" | "traceback" | "fresh"> & {
  result: ResultRecord;
  displays: { media_type: string; text: string }[];
  state_kept: boolean;
};

/** @internal */
export function evaluation(reply: Reply<EvaluationRecord>): Evaluation {
  const { result, value, traceback, fresh, state_kept: stateKept } = reply.value;
  const displays = reply.value.displays.map(({ media_type: mediaType, text }) => ({ mediaType, text }));
  return { result: new Result(result), value, traceback, pictures: reply.blobs, displays, fresh, stateKept };
}

function exact(text: string, base64: string | undefined): Buffer {
  return base64 === undefined ? Buffer.from(text) : Buffer.from(base64, "base64");
}
