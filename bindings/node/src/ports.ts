/** Reaching a server in a sandbox. */

import { Duplex } from "node:stream";

import type { Target } from "./calls";

/** Where the host listens for a port of the sandbox. */
export interface PublishedPort {
  host: string;
  hostPort: number;
  port: number;
  url: string;
}

/** @internal */
export interface PortRecord {
  address: string;
  port: number;
}

/** @internal */
export function publishedPort({ address, port }: PortRecord): PublishedPort {
  const colon = address.lastIndexOf(":");
  const host = address.slice(0, colon).replace(/[[\]]/g, "");
  return { host, hostPort: Number(address.slice(colon + 1)), port, url: `http://${address}` };
}

/** @internal */
export function connection(target: Target): Duplex {
  const finish = (call: Promise<unknown>, done: (error?: Error) => void): void => void call.then(() => done(), done);
  return new Duplex({
    read() {
      target.call("read").then(
        ({ blobs: [bytes] }) => this.push(bytes.length > 0 ? bytes : null),
        (error) => this.destroy(error),
      );
    },
    write: (data, _encoding, done) => finish(target.call("write", { data }), done),
    final: (done) => finish(target.call("shutdown"), done),
    destroy: (error, done) => finish(target.call("close"), () => done(error)),
  });
}
