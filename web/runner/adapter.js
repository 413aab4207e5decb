// Which GPU the page has, and the errors that it reports without throwing.

const SOFTWARE = /swiftshader|llvmpipe|software|basic render/i;

async function webgpuAdapter() {
  const adapter = await navigator.gpu?.requestAdapter();
  if (!adapter) return null;
  const { vendor, architecture, description } = adapter.info;
  return {
    adapter: [vendor, architecture, description].filter(Boolean).join(" "),
    "shader-f16": adapter.features.has("shader-f16") ? "yes" : "no",
    "storage buffers": String(adapter.limits.maxStorageBuffersPerShaderStage),
  };
}

function webglAdapter() {
  const gl = document.createElement("canvas").getContext("webgl2");
  const names = gl?.getExtension("WEBGL_debug_renderer_info");
  return names ? { adapter: gl.getParameter(names.UNMASKED_RENDERER_WEBGL) } : null;
}

// Returns the worker's first event.
export async function probe(provider, wanted) {
  if (provider === "wasm") return { event: "ready", details: {} };
  const details = provider === "webgpu" ? await webgpuAdapter() : webglAdapter();
  const found = details && (SOFTWARE.test(details.adapter) ? "software" : "hardware");
  if (found === wanted) return { event: "ready", details };
  const fix =
    wanted === "hardware" ? "Drop adapter=hardware, or use a machine with a GPU" : "Update Chromium";
  return { event: "unavailable", text: `The browser offers no ${wanted} ${provider} adapter here. ${fix}.` };
}

// A shader that fails validation raises nothing: its output is simply never written.
export function watchDevices(report) {
  const devices = [];
  const prototype = globalThis.GPUAdapter?.prototype;
  const original = prototype?.requestDevice;
  if (original) {
    prototype.requestDevice = async function (...given) {
      const device = await original.apply(this, given);
      device.addEventListener("uncapturederror", ({ error }) =>
        report(`WebGPU validation error: ${error.message}`),
      );
      device.lost.then(
        ({ reason, message }) => reason === "destroyed" || report(`WebGPU device lost: ${message}`),
      );
      devices.splice(0, 1, device);
      return device;
    };
  }
  // Work still queued would otherwise slow the next job, or report its errors there.
  return () => Promise.allSettled(devices.map((device) => device.queue.onSubmittedWorkDone()));
}
