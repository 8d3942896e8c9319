/** The options. Each is the command's flag of the same name, in camel case. */

export type Tier = "process" | "container" | "kernel" | "vm";
export type Language = "python" | "javascript" | "shell";
export type Toolchain = "rust" | "node" | "python" | "go" | "java";
export type Enforcement = "absent" | "monitored" | "enforced";
/** How each control is applied, by a name such as `memory`. */
export type Controls = Readonly<Record<string, Enforcement>>;
/** A path, or a `file:` URL. */
export type Path = string | URL;
/** Bytes, or text such as `"512MiB"`. */
export type Size = number | string;
/** Milliseconds, or text such as `"5m"` or `"none"`. */
export type Time = number | string;
/** Text is written as UTF-8. */
export type Data = string | Uint8Array;
/** The program and its arguments. No shell is involved. */
export type Argv = readonly (Data | URL)[];
type OneOrMore<T> = T | readonly T[];

export interface Abortable {
  /** Stops the call, and the code that it runs. */
  signal?: AbortSignal | undefined;
}

/** The settings of the `kubernetes` backend. Each is the command's flag, after `--kube-`. */
export interface KubernetesOptions {
  image?: string;
  namespace?: string;
  runtimeClass?: string;
  tier?: Tier;
  podTemplate?: Path;
  kubeconfig?: Path;
  context?: string;
  startTimeout?: Time;
}

export interface BackendOptions {
  /** Uses only this backend: `process`, `container`, `gvisor`, `firecracker` or `kubernetes`. */
  backend?: string;
  kubernetes?: KubernetesOptions;
}

export interface PlimsollOptions extends BackendOptions {
  /** Adds to the floor. */
  controls?: Controls;
  /** Holds every run to a class of this file. */
  policy?: Path;
  /** How many sandboxes may be open, and how many more requests may wait. */
  capacity?: readonly [open: number, queued: number];
}

/** An API that the code may call without holding its secret. */
export interface Service {
  url: string;
  allow?: readonly string[];
  secret?: string;
  header?: string;
  prefix?: string;
  maxCalls?: number;
  variable?: string;
  caFile?: Path;
}

interface StartOptions extends Abortable {
  /** Values by name, or the names of this process's variables to pass on. */
  env?: Readonly<Record<string, string | undefined>> | readonly string[];
  cwd?: Path;
  /** `root`, or another user of the sandbox. */
  user?: string;
}

/** What a sandbox is. */
export interface SandboxOptions extends StartOptions {
  floor?: Tier;
  class?: string;
  /** For the result and the audit log, such as whose run it is. The code does not see them. */
  labels?: Readonly<Record<string, string>>;
  image?: string;
  writableRoot?: boolean;
  /** The id of a snapshot to start from. */
  snapshot?: string;
  ro?: OneOrMore<Path>;
  rw?: OneOrMore<Path>;
  hide?: OneOrMore<Path>;
  python?: Path;
  project?: Path;
  toolchain?: OneOrMore<Toolchain>;
  /** Notes on what the wall denied a failed command. Those for a model do not tell what the host has. */
  explain?: boolean | "caller" | "model";
  allowHost?: OneOrMore<string>;
  hostProxy?: boolean;
  services?: Readonly<Record<string, Service>>;
  publish?: OneOrMore<number | string>;
  memory?: Size;
  tasks?: number;
  disk?: Size;
  scratchOnDisk?: boolean;
  cpuTime?: Time;
  cpus?: number;
  danger?: OneOrMore<string>;
  idleTimeout?: Time;
  lifetime?: Time;
}

/** The limits of one command, cell or call to the shell. */
export interface CallOptions extends Abortable {
  timeout?: Time;
  maxOutput?: Size;
}

/** How one program is run. */
export interface CommandOptions extends StartOptions, CallOptions {
  stdin?: Data;
  outputCeiling?: Size;
  mergeStderr?: boolean;
  tty?: boolean | readonly [columns: number, rows: number];
  keepDaemons?: boolean;
  keepStdinOpen?: boolean;
}

/** One program in a template's copy. Without `into`, collected files are on the result. */
export interface TemplateRunOptions extends CommandOptions {
  files?: Readonly<Record<string, Data>>;
  copy?: OneOrMore<Path>;
  exclude?: OneOrMore<string>;
  collect?: OneOrMore<string>;
  into?: Path;
}

/** One program in a sandbox of its own. */
export interface RunOptions extends SandboxOptions, TemplateRunOptions {
  saveImage?: string;
}

export interface CellOptions extends CallOptions {
  /** The default is Python. */
  language?: Language;
}

export interface ForkOptions extends Abortable {
  floor?: Tier;
  /** Adds to the floor. `{ memory_forks: "enforced" }` refuses a copy that would have only the files. */
  controls?: Controls;
  /** Lets the copy write to the same host folders as the original. */
  shareWritable?: boolean;
}

export interface TemplateOptions extends SandboxOptions {
  /** The Python modules to import. */
  imports?: readonly string[];
}

export interface PoolOptions extends SandboxOptions, TemplatePoolOptions {}

export interface TemplatePoolOptions extends Abortable {
  /** The interpreters to start, each with the modules to load. */
  interpreters?: Readonly<Partial<Record<Language, readonly string[]>>>;
  maxMemory?: Size;
}

/** @internal */
export function words(argv: Argv): Argv {
  if (Array.isArray(argv)) return argv;
  throw new TypeError(`give the program and its arguments as an array. For a shell, use ${JSON.stringify(["sh", "-c", argv])}`);
}
