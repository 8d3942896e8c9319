/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />

/** Runs untrusted code behind a wall that you can demand, read and test. */

export * as assure from "./assure";
export { type Check, doctor } from "./doctor";
export { type ErrorKind, type PassedOver, PlimsollError } from "./errors";
export * as images from "./images";
export type * from "./options";
export { Pool } from "./pool";
export type { PublishedPort } from "./ports";
export { Child, Job, type Output, type WaitOptions } from "./processes";
export { type RichOutput, type Evaluation, type NetworkRequest, type Note, Result, type Termination, type Usage } from "./results";
export { Plimsoll } from "./sandbox";
export { type Entry, type FileOptions, type ReadOptions, Session } from "./session";
export * as snapshots from "./snapshots";
export { Template } from "./template";
