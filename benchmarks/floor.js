// The page's half of floor.py.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};

globalThis.runCase = async (provider, model, inputs) => {
  const { ort } = globalThis;
  const session = await ort.InferenceSession.create(Uint8Array.fromBase64(model), {
    executionProviders: [provider],
  });
  try {
    const feeds = inputs.map(([type, data, shape], index) => [
      session.inputNames[index],
      new ort.Tensor(type, new ARRAYS[type](Uint8Array.fromBase64(data).buffer), shape),
    ]);
    const outputs = await session.run(Object.fromEntries(feeds));
    return session.outputNames.map((name) => {
      const { type, data, dims } = outputs[name];
      return [type, new Uint8Array(data.buffer, data.byteOffset, data.byteLength).toBase64(), dims];
    });
  } finally {
    await session.release();
  }
};
