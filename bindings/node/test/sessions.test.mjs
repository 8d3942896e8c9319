import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Plimsoll } from "plimsoll-sandbox";

import { needs } from "./watching.mjs";

function inSession(name, check) {
  test(name, needs("container"), async (t) => {
    const session = await new Plimsoll("container").session();
    t.after(() => session.close());
    await check(session);
  });
}

inSession("state lasts until the session is disposed of", async (session) => {
  await session.eval("n = 6");
  await session.eval("const n = 7", { language: "javascript" });
  assert.equal((await session.eval("n * 7")).value, "42");
  assert.equal((await session.eval("n * 7", { language: "javascript" })).value, "49");
  await session.shell("cd /tmp && export A=1");
  assert.equal((await session.shell("echo $PWD $A")).stdoutText, "/tmp 1\n");
  await session[Symbol.asyncDispose]();
  await assert.rejects(session.run(["true"]), { kind: "closed" });
});

inSession("a cell gives its pictures", async (session) => {
  const cell = await session.eval("class A:\n  def _repr_png_(self): return b'\\x89PNG\\r\\n\\x1a\\n.'\nA()");
  assert.deepEqual(cell.pictures, [Buffer.from("\x89PNG\r\n\x1a\n.", "latin1")]);
});

inSession("files, with Node's own codes", async (session) => {
  await session.writeFile("/tmp/a/b", new Uint8Array([1, 2, 3, 4]).subarray(1));
  assert.deepEqual([...(await session.readFile("/tmp/a/b", { offset: 1 }))], [3, 4]);
  await session.rename("/tmp/a/b", "/tmp/a/é");
  await session.createDir("/tmp/a/c");
  const listed = (await session.list("/tmp/a")).map(({ path, kind }) => `${path} ${kind}`);
  assert.deepEqual(listed, ["/tmp/a/c folder", "/tmp/a/é file"]);
  assert.equal((await session.stat("/tmp/a/é")).size, 3);
  await assert.rejects(session.readFile("/tmp/a"), { code: "EISDIR", path: "/tmp/a" });
  await session.writeFile("cut", "é😀".slice(0, 2));
  assert.equal(await session.readFile("cut", "utf8"), "é\uFFFD");
  await session.remove("/tmp/a", { recursive: true });
  await assert.rejects(session.stat("/tmp/a"), { code: "ENOENT" });
});

inSession("a server is reached from the host", async (session) => {
  await session.writeFile("page", "hello");
  const job = await session.background(["python3", "-u", "-m", "http.server", "8000", "--bind", "127.0.0.1"]);
  assert.equal(await job.waitForOutput(/PORT \d+/i), "port 8000");
  await job.waitForPort(8000);
  const published = await session.publish("0:8000");
  assert.deepEqual(session.published, [published]);
  assert.equal(await (await fetch(`${published.url}/page`)).text(), "hello");
  const connection = await session.connect(8000);
  assert.match(await text(connection.end("GET /page HTTP/1.0\r\n\r\n")), /hello$/);
  await job.close();
  assert.equal(job.isRunning, false);
  await assert.rejects(session.connect(8000), { code: "ECONNREFUSED" });
});

inSession("a job at a terminal", async (session) => {
  const job = await session.background(["sh", "-c", "read a; stty size; exec sleep 600"], { tty: [50, 10] });
  await job.resize(60, 12);
  await job.write("typed\n");
  await job.waitForOutput("12 60");
  assert.match(await job.screen(), /^typed\n12 60/);
  await job.kill("SIGTERM");
  assert.equal((await job.wait()).signal, 15);
});

inSession("calls that nobody awaits keep their order", async (session) => {
  const lines = Array.from({ length: 300 }, (_, n) => `${n}\n`);
  const child = await session.spawn(["cat"]);
  for (const line of lines) void child.write(line);
  assert.equal((await child.wait()).stdoutText, lines.join(""));
});

inSession("a command outlives a wait that times out", async (session) => {
  const child = await session.spawn(["sh", "-c", "until [ -e go ]; do sleep 0.01; done"]);
  // As text, it is still milliseconds.
  await assert.rejects(child.wait({ timeout: "50" }), { kind: "timed_out", message: /50ms/ });
  await session.writeFile("go", "");
  assert.ok((await child.wait()).success);
});

inSession("files are edited and read by lines, and cells display", async (session) => {
  await session.writeFile("a", "1\n2\n3\n");
  await session.editFile("a", "2", "two");
  assert.equal(await session.readLines("a", { offset: 2, limit: 1 }), "two\n");
  const { displays } = await session.eval("from IPython.display import SVG\ndisplay(SVG('<svg/>'))");
  assert.deepEqual(displays, [{ mediaType: "image/svg+xml", text: "<svg/>" }]);
});

test("a note names the option that mends the run", needs("container"), async () => {
  const options = { explain: true, toolchain: "node", timeout: "none" };
  const { notes } = await new Plimsoll("container").run(["node", "-e", "fetch('http://canary.test')"], options);
  assert.deepEqual(notes.map(({ kind }) => kind), ["chosen", "no_network"]);
  assert.deepEqual(notes[1].fix, { setting: "allowHost", value: "canary.test" });
});
