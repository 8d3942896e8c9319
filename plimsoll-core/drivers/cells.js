// @ts-check
// Runs cells in one node, inside the sandbox. `reply_parser.rs` describes the exchange.
(() => {
  const fs = require("fs");
  const { Session } = require("inspector");
  const { Socket } = require("net");
  const { inspect, types } = require("util");
  const { Script, runInThisContext } = require("vm");

  const { close, closeSync, writeSync } = fs;
  const { stdout, stderr } = process;
  const { bigint: nanoseconds } = process.hrtime;
  const MOST_TEXT = 1 << 16;
  const OWN_FRAME = /\n {4,}at .*(\[eval\]|node:|evalmachine|new Promise \(<).*?(?=( \{)?$)/gm;
  const IMPORT = /(?<![\w$.])import(?:(?=\s*\((?![^()]*\)\s*\{))|\s+(?:([\w$*{][^;"']*?)\s*from\s*)?(["'][^"'\n]+["']))/g;
  const LOAD = 'globalThis[Symbol.for("import")]';
  const ORDERS_FD = 3;
  const orders = new Socket({ fd: ORDERS_FD, readable: true, writable: false });
  // Its REPL mode lets a cell await at the top, and declare a name again.
  const inspector = new Session();
  const handover = Symbol.for("cell");
  let count = 0;
  let mark = "";
  let pending = Buffer.alloc(0);
  /** @type {((error: unknown) => void) | undefined} */
  let fail;
  /** @type {import("fs").ReadStream | undefined} */
  let stdin;

  /** @type {(stream: number, kind: string, text: string) => void} */
  const send = (stream, kind, text) => {
    const data = Buffer.from(text);
    for (let start = 0; start < (data.length || 1); start += 2880) {
      writeSync(stream, `\0${mark}${kind}${data.toString("base64", start, start + 2880)}\n`);
    }
  };

  Reflect.set(globalThis, "display", console.log);

  /** @type {(text: string) => string} */
  const shorten = (text) =>
    text.length <= MOST_TEXT
      ? text
      : `${text.slice(0, MOST_TEXT / 2)}\n[...]\n${text.slice(-MOST_TEXT / 2)}`;

  /** Without the frames of this file, or of node's own. @type {(error: unknown) => string} */
  const describe = (error) => {
    const text = types.isNativeError(error) ? inspect(error) : `Uncaught ${inspect(error)}`;
    return shorten(text.replace(OWN_FRAME, "")) + "\n";
  };

  /** The value that the inspector has only described. @type {(remote: any) => unknown} */
  const fetchValue = ({ objectId, unserializableValue, value }) => {
    const functionDeclaration = 'function (value) { globalThis[Symbol.for("cell")] = value; }';
    inspector.post("Runtime.evaluate", { expression: "globalThis", objectGroup: "cell" }, (_, top) => {
      const given = [{ objectId, unserializableValue, value }];
      const call = { objectId: top.result.objectId, functionDeclaration, arguments: given };
      inspector.post("Runtime.callFunctionOn", call);
    });
    const found = Reflect.get(globalThis, handover);
    Reflect.deleteProperty(globalThis, handover);
    inspector.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    return found;
  };

  /** @type {(names: string | undefined, from: string | undefined) => string} */
  const asCall = (names, from) => {
    if (!from) return LOAD;
    const parts = names?.match(/\{[^}]*\}|\*\s*as\s+[\w$]+|[\w$]+/g) ?? [];
    const bindings = parts.map((part) => {
      if (part[0] === "{") return part.replace(/\s+as\s+/g, ": ");
      return part[0] === "*" ? part.replace(/\*\s*as\s+/, "") : `{ default: ${part} }`;
    });
    const loading = `await ${LOAD}(${from})`;
    return bindings.map((name) => `var ${name} = ${loading}`).join("; ") || loading;
  };

  /** The inspector cannot import, so imports become calls. @type {(source: string) => string} */
  const withoutImports = (source) => {
    /** @type {(poisoned: number) => boolean} */
    const parses = (poisoned) => {
      // A plain stand-in keeps a string whole. The poison is legal in a string or a comment, but not in code.
      const body = source.replace(IMPORT, (_, __, ___, at) => (at === poisoned ? "\x01" : "x"));
      try {
        return Boolean(new Script(`async () => {${body}\n}`));
      } catch {
        return false;
      }
    };
    if (!source.includes("import")) return source;
    const isSound = parses(-1);
    return source.replace(IMPORT, (text, names, from, at) =>
      isSound && parses(at) ? text : asCall(names, from),
    );
  };

  /** @type {(source: string) => Promise<unknown>} */
  const evaluate = (source) =>
    new Promise((resolve, reject) => {
      const expression = `${withoutImports(source)}\n//# sourceURL=cell-${count}`;
      const order = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
      /** @type {(error: Error | null, reply: any) => void} */
      const conclude = (error, reply) => {
        if (error) return reject(error);
        const [value, thrown] = [fetchValue(reply.result), reply.exceptionDetails];
        if (!thrown) return resolve(value);
        if (value instanceof SyntaxError && !/cell-\d/.test(value.stack ?? "")) {
          value.stack = `${value}\n    at cell-${count}:${thrown.lineNumber + 1}:${thrown.columnNumber + 1}`;
        }
        reject(value);
      };
      const post = () =>
        inspector.post("Runtime.evaluate", order, (error, reply) =>
          process.nextTick(conclude, error, reply),
        );
      Reflect.set(globalThis, handover, post);
      runInThisContext('globalThis[Symbol.for("cell")]()', { breakOnSigint: true });
    });

  /** Ending or destroying the stream tells its listeners, and leaves it open for later cells.
   * @type {(stream: NodeJS.WriteStream) => void} */
  const keepOpen = (stream) => {
    /** @type {(...given: any[]) => NodeJS.WriteStream} */
    const end = (...given) => {
      const done = typeof given.at(-1) === "function" ? given.pop() : undefined;
      if (given[0] !== undefined && given[0] !== null) stream.write(given[0], given[1]);
      process.nextTick(() => {
        done?.();
        stream.emit("finish");
        stream.emit("close");
      });
      return stream;
    };
    /** @type {(error?: Error) => NodeJS.WriteStream} */
    const destroy = (error) => {
      if (error) process.nextTick(() => stream.emit("error", error));
      process.nextTick(() => stream.emit("close"));
      return stream;
    };
    Object.assign(stream, { end, destroy, destroySoon: end });
  };

  /** Undoes what a cell did to the standard streams. */
  const repairStreams = () => {
    for (const stream of [stdout, stderr]) {
      // Otherwise output would queue up behind the record that ends its cell.
      Reflect.get(stream, "_handle").setBlocking(true);
      while (stream.writableCorked) stream.uncork();
    }
    if (stdin?.destroyed || stdin?.readableEnded) stdin = undefined;
  };

  /** @type {(source: string, isLast: boolean) => Promise<void>} */
  const attempt = async (source, isLast) => {
    const [before, started] = [process.cpuUsage(), nanoseconds()];
    let status = 0;
    try {
      const value = await new Promise((resolve, reject) => {
        fail = reject;
        /** A snippet ends as a script does, when nothing is left to wait for. */
        const drain = (/** @type {unknown} */ value) => {
          orders.unref();
          process.once("beforeExit", () => resolve(value));
        };
        evaluate(source).then(isLast ? drain : resolve, reject);
      }).finally(repairStreams);
      if (value !== undefined) send(1, "v", shorten(inspect(value)));
      status = isLast ? Number(process.exitCode ?? 0) : 0;
    } catch (error) {
      const text = describe(error);
      send(1, "t", text);
      process.stderr.write(text);
      status = 1;
    }
    fail = undefined;
    const { user, system } = process.cpuUsage(before);
    const [peak, elapsed] = [process.resourceUsage().maxRSS * 1024, (nanoseconds() - started) / 1000n];
    send(2, "e", "");
    send(1, "e", `${status} ${user + system} ${peak} ${elapsed}`);
  };

  /** @type {(error: unknown) => void} */
  const stray = (error) => void (fail ? fail(error) : process.stderr.write(describe(error)));

  [stdout, stderr].forEach(keepOpen);
  repairStreams();
  Object.defineProperty(process, "stdin", {
    get: () => (stdin ??= fs.createReadStream("", { fd: 0, autoClose: false })),
  });
  // node cannot open a descriptor again under the same number, so these stay open.
  const isKept = (/** @type {number} */ fd) => [0, 1, 2, ORDERS_FD].includes(fd);
  Object.assign(fs, {
    closeSync: (/** @type {number} */ fd) => (isKept(fd) ? undefined : closeSync(fd)),
    close: (/** @type {number} */ fd, /** @type {import("fs").NoParamCallback=} */ done) =>
      isKept(fd) ? process.nextTick(() => done?.(null)) : close(fd, done),
  });
  // These flags hold this file's text, so a child that is given them would run a second driver.
  process.execArgv = [];
  Reflect.set(globalThis, Symbol.for("import"), (/** @type {string} */ name) => import(name));
  process.on("uncaughtException", stray);
  process.on("SIGINT", () => fail?.(new Error("Script execution was interrupted")));
  inspector.connect();
  orders.on("data", (/** @type {Buffer} */ piece) => {
    pending = Buffer.concat([pending, piece]);
    const start = pending.indexOf("\n") + 1;
    const [nonce, length, kind] = pending.toString("latin1", 0, start).trim().split(" ");
    if (start === 0 || pending.length < start + Number(length)) return;
    const source = pending.toString("utf8", start);
    [pending, mark] = [Buffer.alloc(0), nonce];
    count += Number(kind !== "warm");
    void attempt(source, kind === "last");
  });
})();
