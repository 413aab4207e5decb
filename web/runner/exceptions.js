// Up to 1.23, onnxruntime-web throws many errors as a bare number: the address of a C++ exception.
// Its text is had by calling the object's own what(), for which the module's memory and table are kept.

const WHAT_SLOT = 2; // in std::exception's vtable, after the two destructors
const TEXT_LIMIT = 65536;
let memory;
let table;

function remember(instance, imports) {
  const parts = [instance.exports, ...Object.values(imports ?? {})].flatMap((group) => Object.values(group));
  memory = parts.find((part) => part instanceof WebAssembly.Memory) ?? memory;
  table = parts.find((part) => part instanceof WebAssembly.Table) ?? table;
}

// Must run before the bundle loads.
export function watchWebAssembly() {
  for (const name of ["instantiate", "instantiateStreaming"]) {
    const original = WebAssembly[name];
    WebAssembly[name] = async (source, imports) => {
      const result = await original(source, imports);
      remember(result.instance ?? result, imports);
      return result;
    };
  }
}

function exceptionText(address) {
  const word = (at) => new DataView(memory.buffer).getUint32(at, true);
  const start = table.get(word(word(address) + 4 * WHAT_SLOT))(address) >>> 0;
  const bytes = new Uint8Array(memory.buffer).slice(start, start + TEXT_LIMIT);
  return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
}

export function describe(error) {
  if (typeof error !== "number") return String(error);
  try {
    console.error(`The runtime threw the bare number ${error}; the message was read from its memory.`);
    return exceptionText(error >>> 0) || String(error);
  } catch {
    return String(error);
  }
}
