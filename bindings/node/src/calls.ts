/** Carries calls to the native module. */

import { fileURLToPath } from "node:url";

import { PlimsollError } from "./errors";
import { type Handle, type NativeReply, native } from "./native";
import type { Abortable } from "./options";

export interface Reply<T> {
  value: T;
  blobs: Buffer[];
  handle: Handle | undefined;
}

const TIMES = new Set(["startTimeout", "timeout", "cpuTime", "idleTimeout", "lifetime"]);

/** Keeps each target, and so its parents, from the garbage collector while it has a call under way. */
const underWay = new Set<{ target: Target }>();

/** One of the library's objects, or without a handle its functions. */
export class Target {
  constructor(
    private readonly handle?: Handle,
    readonly parent?: Target,
  ) {}

  child(reply: Reply<unknown>): Target {
    return new Target(reply.handle, this);
  }

  /** For a call that waits for no sandbox. */
  now<T>(method: string, options: object = {}): Reply<T> {
    return decode(native.callNow(this.handle, method, JSON.stringify(encodeOptions(options, []))));
  }

  /** If the signal aborts, the call is stopped, and then rejects with the signal's reason. */
  async call<T = null>(method: string, { signal, ...options }: Abortable & Record<string, unknown> = {}): Promise<Reply<T>> {
    signal?.throwIfAborted();
    const blobs: Uint8Array[] = [];
    const json = JSON.stringify(encodeOptions(options, blobs));
    const canceller = signal && new native.Canceller();
    const cancel = (): void => canceller?.cancel();
    const entry = { target: this };
    underWay.add(entry);
    signal?.addEventListener("abort", cancel);
    try {
      const reply = await native.call(this.handle, method, json, blobs, canceller);
      if (reply === null) throw signal?.reason;
      return decode(reply, options.path);
    } finally {
      signal?.removeEventListener("abort", cancel);
      underWay.delete(entry);
    }
  }
}

export const functions = new Target();

/** Gives the options the library's names and units. */
function encodeOptions(options: object, blobs: Uint8Array[]): object {
  return mapEntries(options, (name, value) => {
    const written = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    if (name === "services" && value) {
      return [written, mapEntries(value, (service, fields) => [service, encodeOptions(fields as object, blobs)])];
    }
    if (name === "kubernetes" && value) return [written, encodeOptions(value, blobs)];
    return [written, encode(TIMES.has(name) ? inSeconds(value) : value, blobs)];
  });
}

/** A number is milliseconds here, even as text from the environment. To the library it is seconds. */
function inSeconds(time: unknown): unknown {
  const isNumber = typeof time === "number" || (typeof time === "string" && /^\s*[\d.]+\s*$/.test(time));
  return isNumber ? Number(time) / 1000 : time;
}

function encode(value: unknown, blobs: Uint8Array[]): unknown {
  // JSON would turn it into null, which means the default.
  if (typeof value === "number" && !Number.isFinite(value)) throw new RangeError(`an option cannot be ${value}`);
  if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`an option cannot be a ${typeof value}`);
  if (typeof value === "string") return value.toWellFormed();
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Uint8Array) return { blob: blobs.push(value) - 1 };
  if (value instanceof URL) return fileURLToPath(value);
  if (Array.isArray(value) || value instanceof Set) return Array.from(value, (item) => encode(item, blobs));
  return mapEntries(value, (name, item) => [name, encode(item, blobs)]);
}

function mapEntries(object: object, map: (name: string, value: unknown) => [string, unknown]): object {
  const entries = object instanceof Map ? [...object] : Object.entries(object);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined).map(([name, value]) => map(name, value)));
}

function decode<T>({ isError, json, blobs, handle }: NativeReply, path?: unknown): Reply<T> {
  if (isError) throw new PlimsollError(JSON.parse(json), path instanceof Uint8Array ? Buffer.from(path).toString() : path?.toString());
  return { value: JSON.parse(json), blobs, handle };
}
