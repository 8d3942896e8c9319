// Abort signals, the garbage collector, workers and the end of the process.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { getEventListeners, once } from "node:events";
import { createRequire } from "node:module";
import { test } from "node:test";
import { Worker } from "node:worker_threads";

import { Plimsoll } from "plimsoll-sandbox";

import { Marker, children, descriptors, needs, until } from "./watching.mjs";

const sandbox = new Plimsoll("container");
const contained = needs("container");

/** The source of a program that has `sandbox`, and the marker's command as `sleep`. */
function program(marker, code) {
  const entry = createRequire(import.meta.url).resolve("plimsoll-sandbox");
  const start = `const sandbox = new (require(${JSON.stringify(entry)}).Plimsoll)("container")`;
  return `${start}, sleep = ${JSON.stringify(marker.argv)}; (async () => { ${code} })()`;
}

test("a thousand runs from 32 tasks leak nothing", contained, async () => {
  async function batch(count) {
    const task = async (_, first) => {
      for (let n = first; n < count; n += 32) assert.equal((await sandbox.run(["echo", `${n}`])).stdoutText, `${n}\n`);
    };
    await Promise.all(Array.from({ length: 32 }, task));
    await sandbox.drain();
    gc();
  }
  await batch(200);
  const [before, memory] = [descriptors(), process.memoryUsage.rss()];
  await batch(1000);
  await until(() => descriptors() <= before && children() === 0);
  assert.ok(process.memoryUsage.rss() - memory < 32 << 20);
});

test("an abort stops the code, and rejects with its reason", contained, async () => {
  const [marker, session] = [new Marker(), await sandbox.session()];
  const calls = [
    (signal) => sandbox.run(marker.argv, { signal }),
    (signal) => session.run(marker.argv, { signal }),
    (signal) => session.shell(marker.argv.join(" "), { signal }),
    async (signal) => (await session.spawn(marker.argv, { signal })).wait(),
    async (signal) => (await session.spawn(marker.argv, { signal })).read(),
    async (signal) => (await session.spawn(["sh", "-c", `exec ${marker.argv.join(" ")} >&- 2>&-`], { signal })).read(),
  ];
  for (const call of calls) {
    const [controller, reason] = [new AbortController(), new Error("enough")];
    const rejected = assert.rejects(call(controller.signal), reason);
    await marker.started();
    controller.abort(reason);
    await rejected;
    await marker.ended();
  }
  await assert.rejects(session.run(["touch", "ran"], { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.deepEqual(await session.list(), []);
  await session.close();
});

test("a signal does not hold a command that has ended", contained, async () => {
  const { signal } = new AbortController();
  for await (const { data } of await sandbox.spawn(["echo", "a"], { signal })) assert.equal(`${data}`, "a\n");
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("what is collected is closed, but not during its call", contained, async () => {
  const marker = new Marker();
  await sandbox.spawn(marker.argv).then(marker.started);
  await until(() => (gc(), !marker.isRunning()));
  const running = sandbox.session().then((session) => session.run(["sleep", "0.5"]));
  const collecting = setInterval(gc, 20);
  assert.ok((await running.finally(() => clearInterval(collecting))).success);
});

test("a worker's sandboxes end with it, and others stay", contained, async () => {
  const [marker, session] = [new Marker(), await sandbox.session()];
  for (const code of ["globalThis.kept = await sandbox.spawn(sleep); setInterval(() => {}, 1000)", "await sandbox.run(sleep)"]) {
    const worker = new Worker(program(marker, code), { eval: true });
    await marker.started();
    await worker.terminate();
    await marker.ended();
  }
  assert.ok((await session.run(["true"])).success);
  await session.close();
});

for (const [how, end, expected] of [
  ["has nothing left to do", "", [0, null]],
  ["exits during a call", "sandbox.run(['sleep', '600']); process.exit(3)", [3, null]],
  ["is interrupted", "process.kill(process.pid, 'SIGINT')", [null, "SIGINT"]],
]) {
  test(`the code ends when the process ${how}`, contained, async () => {
    const marker = new Marker();
    const code = `globalThis.kept = await sandbox.spawn(sleep); await events.once(process.stdin.resume(), "end"); ${end}`;
    const child = spawn(process.execPath, ["-e", program(marker, code)], { stdio: ["pipe", "inherit", "inherit"] });
    await marker.started();
    child.stdin.end();
    assert.deepEqual(await once(child, "exit"), expected);
    await marker.ended();
  });
}
