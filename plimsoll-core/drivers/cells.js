// @ts-check
// Runs cells in one node, inside the sandbox. `cells/records.rs` describes the exchange.
(() => {
  const { writeSync } = require("fs");
  const { Session } = require("inspector");
  const { Socket } = require("net");
  const { inspect, types } = require("util");
  const { Script, runInThisContext } = require("vm");

  const MOST_TEXT = 1 << 16;
  const OWN_FRAME = /\n {4,}at .*(\[eval\]|node:|evalmachine|new Promise \(<).*?(?=( \{)?$)/gm;
  const IMPORT = /(?<![\w$.])import(?:(?=\s*\((?![^()]*\)\s*\{))|\s+(?:([\w$*{][^;"']*?)\s*from\s*)?(["'][^"'\n]+["']))/g;
  const LOAD = 'globalThis[Symbol.for("import")]';
  const orders = new Socket({ fd: 3, readable: true, writable: false });
  // Its REPL mode lets a cell await at the top, and declare a name again.
  const inspector = new Session();
  const handover = Symbol.for("cell");
  let count = 0;
  let mark = "";
  let pending = Buffer.alloc(0);
  /** @type {((error: unknown) => void) | undefined} */
  let fail;

  /** @type {(stream: number, kind: string, text: string) => void} */
  const send = (stream, kind, text) => {
    const data = Buffer.from(text);
    for (let start = 0; start < (data.length || 1); start += 2880) {
      writeSync(stream, `\0${mark}${kind}${data.toString("base64", start, start + 2880)}\n`);
    }
  };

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

  /** @type {(source: string, isLast: boolean) => Promise<void>} */
  const attempt = async (source, isLast) => {
    const before = process.cpuUsage();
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
      });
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
    send(2, "e", "");
    send(1, "e", `${status} ${user + system} ${process.resourceUsage().maxRSS * 1024}`);
  };

  /** @type {(error: unknown) => void} */
  const stray = (error) => void (fail ? fail(error) : process.stderr.write(describe(error)));

  // Otherwise output would queue up behind the record that ends its cell.
  for (const stream of [process.stdout, process.stderr]) {
    Reflect.get(stream, "_handle").setBlocking(true);
  }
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
