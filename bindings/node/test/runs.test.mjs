import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import * as esm from "plimsoll-sandbox";

import { folder, needs, until } from "./watching.mjs";

const { Plimsoll, PlimsollError, Result, assure, images } = esm;
const sandbox = new Plimsoll("container");
const contained = needs("container");

test("ESM and CommonJS get the same objects", () => {
  const common = createRequire(import.meta.url)("plimsoll-sandbox");
  assert.ok(common.Plimsoll);
  for (const name of Object.keys(common)) assert.equal(esm[name], common[name], name);
});

for (const [tier, backend] of Object.entries({ process: "process", container: "container", kernel: "gvisor" })) {
  test(`a result names the ${tier} wall`, needs(tier), async () => {
    const result = await new Plimsoll(tier, { backend }).run(["echo", "hi"]);
    assert.deepEqual([result.stdoutText, result.exitCode, result.tier], ["hi\n", 0, tier]);
    assert.equal(result.require(tier), result);
    assert.throws(() => result.require("vm"), { kind: "floor_not_met" });
    assert.deepEqual(Result.parse(JSON.stringify(result)), result);
  });
}

test("nothing runs below the floor", contained, async (t) => {
  const rw = folder(t);
  const error = await new Plimsoll("kernel", { backend: "container" }).run(["touch", `${rw}/a`], { rw }).catch((e) => e);
  assert.ok(error instanceof PlimsollError);
  assert.deepEqual([error.kind, error.mayHaveRun, error.passedOver[0].backend], ["floor_not_met", false, "container"]);
  assert.deepEqual(readdirSync(rw), []);
});

test("a bad option is named as JavaScript writes it", async () => {
  await assert.rejects(sandbox.run(["true"], { maxOuptut: 1 }), { kind: "invalid_request", message: /maxOuptut.*maxOutput/ });
  await assert.rejects(sandbox.run(["true"], { cpuTime: "soon" }), { mayHaveRun: false, message: /cpuTime/ });
  await assert.rejects(sandbox.run(["true"], { timeout: NaN }), RangeError);
  await assert.rejects(sandbox.run("echo a"), TypeError);
  assert.throws(() => new Plimsoll("strong"), /container/);
});

test("a number is a time in milliseconds", contained, async () => {
  const result = await sandbox.run(["sleep", "60"], { timeout: 100 });
  assert.deepEqual([result.termination, result.exitCode], ["timed_out", null]);
  assert.ok(result.usage.wallMs >= 100 && result.usage.wallMs < 30_000);
});

test("bytes, names and files cross unchanged", contained, async (t) => {
  const [stdin, ro] = [Buffer.from([0, 255, 10]), folder(t)];
  writeFileSync(`${ro}/a`, "granted ");
  const options = { stdin, ro: pathToFileURL(ro), env: { camelCase: "set" }, files: { myFile: "given " }, collect: "out" };
  const result = await sandbox.run(["sh", "-c", `cat; cat ${ro}/a myFile > out; printf $camelCase >> out`], options);
  assert.deepEqual(result.stdout, stdin);
  assert.equal(result.files.get("out").toString(), "granted given set");
});

test("a child streams", contained, async () => {
  const child = await sandbox.spawn(["sh", "-c", "read a; echo $a; read b; echo $b >&2"]);
  await child.write("one\n");
  const seen = [];
  for await (const { stream, data } of child) {
    if (seen.push(`${stream} ${data}`) === 1) await child.write("two\n");
  }
  assert.deepEqual(seen, ["stdout one\n", "stderr two\n"]);
  assert.ok((await child.wait()).success);
});

test("a pool serves the same options", contained, async () => {
  const pool = await sandbox.pool(1, { interpreters: { python: ["decimal"] }, memory: "256MiB" });
  await until(() => pool.ready === 1);
  const loaded = "import sys; 'decimal' in sys.modules";
  assert.equal((await sandbox.eval(loaded, { memory: "128MiB" })).value, "False");
  assert.equal((await sandbox.eval(loaded, { memory: "256MiB" })).value, "True");
  await pool.close();
  assert.equal(pool.ready, 0);
});

test("the allow-list and services", contained, async (t) => {
  const server = createServer((request, reply) => reply.end(String(request.headers.authorization === "Bearer s3cret")));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const address = `127.0.0.1:${server.address().port}`;
  const fetch = ["curl", "-s", "--noproxy", "", `http://${address}/`];
  assert.equal((await sandbox.run(fetch, { allowHost: address })).stdoutText, "false");
  assert.equal((await sandbox.run(fetch, { allowHost: "allowed.invalid" })).requests[0].allowed, false);
  const services = { crm: { url: `http://${address}`, allow: ["GET /a"], secret: "s3cret", maxCalls: 1 } };
  assert.equal((await sandbox.run(["sh", "-c", "curl -s $CRM_URL/a"], { services })).stdoutText, "true");
});

test("a class is accepted, run, logged and verified", contained, async (t) => {
  const policy = `${folder(t)}/policy.toml`;
  writeFileSync(policy, 'version = 1\n[class.files]\nfloor = "container"\nbackends = ["container"]\nrequire_acceptance = true');
  const { classes, auditLog } = await assure.checkPolicy(policy);
  assert.ok(classes[0].requiresAcceptance);
  const governed = new Plimsoll("process", { policy });
  await assert.rejects(governed.run(["true"], { class: "files" }), { kind: "not_accepted" });
  assert.ok((await assure.accept(policy)).passed);
  const before = await assure.verify(auditLog);
  const result = await governed.run(["true"], { class: "files", labels: { userName: "ada" } });
  assert.deepEqual([result.class, result.labels], ["files", { userName: "ada" }]);
  await governed.drain();
  assert.equal((await assure.verify(auditLog, { floor: "container" })).runs, before.runs + 1);
  await assert.rejects(assure.verify(auditLog, { floor: "vm" }), { kind: "not_verified" });
  assert.match(await assure.report(policy), /files/);
  assert.match(await assure.report(policy, { since: "1h" }), /userName=ada/);
  assert.match(await assure.report(policy, { until: new Date(2001, 0) }), /<b>0 runs/);
});

test("images are imported, listed and removed", contained, async (t) => {
  process.env.PLIMSOLL_STORE = folder(t);
  const into = folder(t);
  await sandbox.run(["sh", "-c", "echo a > a; tar cf root.tar a"], { collect: "root.tar", into });
  const digest = await images.import(`${into}/root.tar`, "tiny");
  assert.deepEqual((await images.list()).map((image) => [image.digest, image.parent]), [[digest, null]]);
  await assert.rejects(sandbox.run(["true"], { image: "tiny" }), { kind: "program_not_found" });
  await images.remove("tiny");
  assert.equal((await images.list()).length, 0);
});

test("the settings for Kubernetes reach the backend, which is never tried unasked", async () => {
  const kubernetes = { image: "debian", runtimeClass: "gvisor", startTimeout: 500, kubeconfig: "/no/such/file" };
  assert.throws(() => new Plimsoll("kernel", { kubernetes }), /never tried unasked/);
  await assert.rejects(new Plimsoll("kernel", { backend: "kubernetes", kubernetes }).run(["true"]), /500ms is out of range/);
});
