import { type Abortable, type Argv, type CellOptions, type TemplatePoolOptions, type TemplateRunOptions, words } from "./options";
import { Pool } from "./pool";
import { Child } from "./processes";
import { Resource } from "./resource";
import { type Evaluation, Result, type ResultRecord, evaluation } from "./results";
import { Session } from "./session";

/** Each call gets a copy of one Python, in a new sandbox. Its open sessions outlast it. */
export class Template extends Resource {
  /** Runs a snippet. Python finds the modules under their names. */
  async eval(code: string, options: CellOptions = {}): Promise<Evaluation> {
    return evaluation(await this.target.call("eval", { ...options, code }));
  }

  /** Runs one command. The saved Python stands in for `python3 SCRIPT`, `-c` and `-m`. */
  async run(argv: Argv, options: TemplateRunOptions = {}): Promise<Result> {
    return new Result((await this.target.call<ResultRecord>("run", { ...options, argv: words(argv) })).value);
  }

  /** Starts one command, to stream its input and output. */
  async spawn(argv: Argv, options: TemplateRunOptions = {}): Promise<Child> {
    return new Child(this.target, await this.target.call("spawn", { ...options, argv: words(argv) }), options.signal);
  }

  /** Opens a copy for several commands and cells. */
  async session(options: Abortable = {}): Promise<Session> {
    return new Session(this.target, await this.target.call("session", { ...options }));
  }

  /** Keeps `count` copies ready for this template's calls. */
  async pool(count: number, options: TemplatePoolOptions = {}): Promise<Pool> {
    return new Pool(this.target.child(await this.target.call("pool", { ...options, count })));
  }
}
