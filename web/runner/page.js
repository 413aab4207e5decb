// The browser's worker: loads one bundle of onnxruntime-web, then runs the jobs that arrive on the socket.

import { probe, watchDevices } from "./adapter.js";
import { runJob } from "./core.js";
import { describe, watchWebAssembly } from "./exceptions.js";
import { buildFrame, parseFrame } from "./wire.js";

const LINES_PER_FRAME = 2000;
const LINE_LIMIT = 8000;
const query = new URLSearchParams(location.search);
const socket = new WebSocket(new URL("socket", location.href.replace(/^http/, "ws")));
socket.binaryType = "arraybuffer";
const networkFetch = fetch;
let lines = [];

function send(header, chunks) {
  socket.send(buildFrame({ ...header, log: lines.join("\n") }, chunks));
  lines = [];
}

// The console is read here, because a verbose log is a hundred times slower through the debugging protocol.
function log(...parts) {
  lines.push(parts.map(String).join(" ").slice(0, LINE_LIMIT));
  if (lines.length >= LINES_PER_FRAME) send({ event: "log" });
}

// Sent at once: the job's promise may now never settle.
function logUncaught(error) {
  log(`Uncaught ${describe(error)}`);
  send({ event: "log" });
}

function loadScript(source) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error(`${source} did not load`));
    document.head.append(
      Object.assign(document.createElement("script"), { src: source, onload: resolve, onerror }),
    );
  });
}

async function read(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: HTTP ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

// The runtime still loads by URL, but a model that came with its job is answered from memory.
function fetchFor({ model, enclosed }, blob) {
  const isEnclosed = (url) => enclosed > 0 && url === model;
  return async (url, ...rest) =>
    isEnclosed(url) ? new Response(blob.subarray(0, enclosed)) : networkFetch(url, ...rest);
}

async function start() {
  for (const level of ["debug", "log", "info", "warn", "error"]) console[level] = log;
  addEventListener("error", (event) => logUncaught(event.error ?? event.message));
  addEventListener("unhandledrejection", (event) => logUncaught(event.reason));
  watchWebAssembly();
  const settle = watchDevices(log);
  const provider = query.get("provider");
  const [first] = await Promise.all([
    probe(provider, query.get("adapter")),
    loadScript(`dist/${query.get("script")}`),
  ]);
  const { ort } = globalThis;
  if (ort.env.wasm) ort.env.wasm.wasmPaths = new URL("dist/", location.href).href;
  // The reasons why nodes fall back to the CPU go to the runtime's global log.
  if (provider === "webgpu") ort.env.logLevel = "info";
  socket.onmessage = async ({ data }) => {
    const { header, blob } = parseFrame(new Uint8Array(data));
    globalThis.fetch = fetchFor(header, blob);
    const spoils = await runJob({ ort, send, read, describe }, header, blob);
    await settle();
    send({ event: "done", spoils });
  };
  send(first);
}

socket.onopen = () => start().catch((error) => send({ event: "fault", text: String(error) }));
