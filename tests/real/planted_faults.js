// Appended to a real bundle of onnxruntime-web. The name of a model's input picks what goes wrong.
{
  const { InferenceSession, Tensor } = globalThis.ort;
  const create = InferenceSession.create.bind(InferenceSession);
  let poisoned = false;
  let tainted = false;
  const flipped = (y) =>
    new Tensor(
      y.data.map((value) => -value),
      y.dims,
    );
  const faults = {
    flip: flipped,
    nan: (y) => new Tensor(y.data.with(0, Number.NaN), y.dims),
    shape: (y) => new Tensor(y.data, [y.size]),
    healthy: (y) => (tainted ? flipped(y) : y),
    poison() {
      poisoned = true;
      throw new Error("planted failure");
    },
    taint(y) {
      tainted = true;
      return y;
    },
    crash() {
      // Past V8's largest array, which ends the renderer at once.
      return "x".repeat(2 ** 28).split("");
    },
    hang() {
      for (;;);
    },
    flood(y) {
      for (let line = 0; line < 50000; line++) console.warn("noise", line);
      return y;
    },
    // Our own server under another name is another origin.
    async reach(y) {
      const refused = new Promise((resolve) => addEventListener("securitypolicyviolation", resolve));
      const elsewhere = location.href.replace("127.0.0.1", "localhost");
      if (await fetch(elsewhere, { mode: "no-cors" }).catch(() => null)) return y;
      await refused;
      throw new Error("blocked by policy");
    },
  };
  InferenceSession.create = async (...given) => {
    if (poisoned) throw new Error("Could not find an implementation for Relu(13) node with name ''");
    const session = await create(...given);
    const run = session.run.bind(session);
    const fault = faults[session.inputNames[0]];
    if (fault) session.run = async (feeds) => ({ y: await fault((await run(feeds)).y) });
    return session;
  };
}
