import type { Duplex } from "node:stream";

import type { Reply, Target } from "./calls";
import type { Abortable, Argv, CallOptions, CellOptions, CommandOptions, ForkOptions } from "./options";
import { type Controls, type Data, type Language, type Tier, words } from "./options";
import { type PortRecord, type PublishedPort, connection, publishedPort } from "./ports";
import { Child, Job } from "./processes";
import { Resource } from "./resource";
import { type Evaluation, Result, type ResultRecord, evaluation } from "./results";

/** A file, folder or symbolic link in a sandbox. */
export interface Entry {
  path: string;
  kind: "file" | "folder" | "link" | "other";
  size: number | null;
  mode: number | null;
  modified: Date | null;
  target: string | null;
}

export interface FileOptions extends Abortable {
  /** Who does it, such as `root`, if the sandbox has users. */
  user?: string;
}

export interface ReadOptions extends FileOptions {
  offset?: number;
  length?: number;
}

type EntryRecord = Pick<Entry, "kind" | "size" | "mode"> & { modified: number | null };

/**
 * One sandbox for several commands and cells. Closing or losing it kills all that runs in it.
 *
 * A relative path starts from the working folder. An absolute one can be any that the code can reach.
 */
export class Session extends Resource {
  /** The tier that was observed at its launch. */
  readonly tier: Tier;
  readonly runtimeVersion: string;
  readonly controls: Controls;
  readonly evidence: Readonly<Record<string, string>>;
  /** The folder that commands start in, as the code sees it. */
  readonly cwd: string;
  readonly #parent: Target;

  /** @internal */
  constructor(parent: Target, reply: Reply<Pick<Session, "tier" | "controls" | "evidence"> & { runtime_version: string }>) {
    super(parent.child(reply));
    this.#parent = parent;
    this.tier = reply.value.tier;
    this.runtimeVersion = reply.value.runtime_version;
    this.controls = reply.value.controls;
    this.evidence = reply.value.evidence;
    this.cwd = reply.blobs[0].toString();
  }

  /** Runs a command to its end. */
  async run(argv: Argv, options: CommandOptions = {}): Promise<Result> {
    return new Result((await this.target.call<ResultRecord>("run", { ...options, argv: words(argv) })).value);
  }

  /** Starts a command, to stream its input and output. */
  async spawn(argv: Argv, options: CommandOptions = {}): Promise<Child> {
    return new Child(this.target, await this.target.call("spawn", { ...options, argv: words(argv) }), options.signal);
  }

  /** Starts a job. Unless it has a timeout, it may last as long as the session. */
  async background(argv: Argv, options: CommandOptions = {}): Promise<Job> {
    const reply = await this.target.call<number>("background", { ...options, argv: words(argv) });
    return new Job(this.target, reply, options.signal);
  }

  /** Runs code in the lasting shell, which keeps its folder, variables and background processes. */
  async shell(code: string, options: CallOptions = {}): Promise<Result> {
    return new Result((await this.target.call<ResultRecord>("shell", { ...options, code })).value);
  }

  /** Runs a cell. Python and JavaScript keep their variables between cells. */
  async eval(code: string, options: CellOptions = {}): Promise<Evaluation> {
    return evaluation(await this.target.call("eval", { ...options, code }));
  }

  /** Ends this language's interpreter, or the lasting shell. */
  async reset(language: Language): Promise<void> {
    await this.target.call("reset", { language });
  }

  /** Reads a regular file, or a range of it. With an encoding, it gives text. */
  readFile(path: Data, options?: ReadOptions): Promise<Buffer>;
  readFile(path: Data, options: BufferEncoding | (ReadOptions & { encoding: BufferEncoding })): Promise<string>;
  async readFile(path: Data, options: BufferEncoding | (ReadOptions & { encoding?: BufferEncoding }) = {}): Promise<Data> {
    const { encoding, ...range } = typeof options === "string" ? { encoding: options } : options;
    const [content] = (await this.target.call("read_file", { ...range, path })).blobs;
    return encoding ? content.toString(encoding) : content;
  }

  /** Reads `limit` lines of a text file, from the line `offset` on. The first is 1. */
  async readLines(path: Data, options: FileOptions & { offset?: number; limit?: number } = {}): Promise<string> {
    return (await this.target.call("read_lines", { ...options, path })).blobs[0].toString();
  }

  /** Replaces the one place that has the text `old`. With none or several, it changes nothing. */
  async editFile(path: Data, old: string, replacement: string, options: FileOptions = {}): Promise<void> {
    await this.target.call("edit_file", { ...options, path, old, new: replacement });
  }

  /** Writes a file, with any missing parent folders. */
  async writeFile(path: Data, data: Data, options: FileOptions & { executable?: boolean } = {}): Promise<void> {
    await this.target.call("write_file", { ...options, path, data });
  }

  /** Lists one folder, by name. */
  async list(path: Data = ".", options: FileOptions = {}): Promise<Entry[]> {
    return entries(await this.target.call("list", { ...options, path }));
  }

  /** What is at this path. Links are followed. */
  async stat(path: Data, options: FileOptions = {}): Promise<Entry> {
    return entries(await this.target.call("stat", { ...options, path }))[0];
  }

  /** Makes a folder, with any missing parents. It may exist already. */
  async createDir(path: Data, options: FileOptions = {}): Promise<void> {
    await this.target.call("create_dir", { ...options, path });
  }

  /** Removes a file, a link or a folder. */
  async remove(path: Data, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    await this.target.call("remove", { ...options, path });
  }

  /** Renames a file, a link or a folder. It replaces a file at `to`. */
  async rename(path: Data, to: Data, options: FileOptions = {}): Promise<void> {
    await this.target.call("rename", { ...options, path, to });
  }

  /** The same sandbox as this user, with its own cells and shell. Closing it ends only those. */
  asUser(name: string): Session {
    return new Session(this.target, this.target.now("as_user", { name }));
  }

  /** Stores the scratch folders and the root's changes, and gives the id for the `snapshot` option. */
  async snapshot(options: Abortable = {}): Promise<string> {
    return (await this.target.call<string>("snapshot", { ...options })).value;
  }

  /** Keeps the writable root as an image of this name, and gives its digest. */
  async saveImage(name: string, options: Abortable = {}): Promise<string> {
    return (await this.target.call<string>("save_image", { ...options, name })).value;
  }

  /** Makes an independent copy: with the variables, shell and jobs on the kernel and vm tiers, and elsewhere with the files. */
  async fork(options: ForkOptions = {}): Promise<Session> {
    return new Session(this.#parent, await this.target.call("fork", { ...options }));
  }

  /** In a fork with memory: the job that had this `id` in the original. */
  forkedJob(id: number): Job {
    return new Job(this.target, this.target.now("forked_job", { id }));
  }

  /** Connects to a server on this port of the sandbox's own loopback. */
  async connect(port: number, options: Abortable = {}): Promise<Duplex> {
    return connection(this.target.child(await this.target.call("connect", { ...options, port })));
  }

  /** Listens on the host for a port of the sandbox: `3000`, `"8080:3000"`, or `"0:3000"` for any. */
  async publish(port: number | string): Promise<PublishedPort> {
    return publishedPort((await this.target.call<PortRecord>("publish", { port })).value);
  }

  /** Stops listening for this port of the sandbox. */
  async unpublish(port: number): Promise<void> {
    await this.target.call("unpublish", { port });
  }

  get published(): PublishedPort[] {
    return this.target.now<PortRecord[]>("published").value.map(publishedPort);
  }
}

function entries({ value, blobs }: Reply<EntryRecord[]>): Entry[] {
  return value.map(({ kind, size, mode, modified }, index) => ({
    path: blobs[2 * index].toString(),
    kind,
    size,
    mode,
    modified: modified === null ? null : new Date(modified * 1000),
    target: blobs[2 * index + 1].toString() || null,
  }));
}
