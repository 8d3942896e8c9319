/** Loads the native module. */

import { existsSync } from "node:fs";
import { isMainThread } from "node:worker_threads";

/** Holds one of the library's objects. The object is closed when this is collected. */
export interface Handle {
  readonly opaque: never;
}

export interface NativeReply {
  isError: boolean;
  json: string;
  blobs: Buffer[];
  handle?: Handle;
}

interface Canceller {
  cancel(): void;
}

interface Native {
  Canceller: new () => Canceller;
  call(
    target: Handle | undefined,
    method: string,
    json: string,
    blobs: Uint8Array[],
    canceller: Canceller | undefined,
  ): Promise<NativeReply | null>;
  callNow(target: Handle | undefined, method: string, json: string): NativeReply;
  shutDown(): void;
}

const system = `${process.platform}-${process.arch}`;
const file = `${__dirname}/plimsoll.${system}.node`;
if (!existsSync(file)) {
  throw new Error(`this copy of plimsoll-sandbox was not built for ${system}: run \`npm pack\` in bindings/node there`);
}

export const native: Native = require(file);

// A worker's objects are closed as it ends, and those of other threads must stay.
if (isMainThread) process.on("exit", () => native.shutDown());
