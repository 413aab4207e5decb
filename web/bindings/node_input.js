// Reads the frames for node.js in a thread of its own, because the binding blocks the main one as it runs.

import { readSync } from "node:fs";
import { parentPort } from "node:worker_threads";

function fill(bytes) {
  for (let done = 0; done < bytes.length; ) {
    const got = readSync(0, bytes, done, Math.min(bytes.length - done, 2 ** 30), null);
    if (got === 0) throw new Error("Standard input closed");
    done += got;
  }
}

try {
  for (;;) {
    const sizes = Buffer.alloc(8);
    fill(sizes);
    const frame = new Uint8Array(8 + sizes.readUInt32LE(0) + sizes.readUInt32LE(4));
    frame.set(sizes);
    fill(frame.subarray(8));
    parentPort.postMessage(frame, [frame.buffer]);
  }
} finally {
  // The harness is gone, and a model may never end. In a thread, process.exit would end only the thread.
  process.kill(process.pid, "SIGKILL");
}
