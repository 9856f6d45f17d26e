// An lmtool model in onnxruntime-web. This file runs in a browser as it does in Node.js.
import * as ort from "onnxruntime-web";

const UNKNOWN = 1;
const FIRST_WORD = 4;

export class Model {
  /** `bytes` is model.onnx. `asset(name)` gives a parsed file from `lmtool export --assets`. */
  static async load(bytes, asset) {
    const model = new Model();
    model.session = await ort.InferenceSession.create(bytes);
    model.tokens = (await asset("vocabulary")).tokens;
    model.ids = new Map(model.tokens.map((token, id) => [token, id]).slice(FIRST_WORD));
    const state = Float32Array.from(await asset("start_state"));
    const before = { state: new ort.Tensor(state, [1, state.length]) };
    model.start = await model.step(before, (await asset("header")).start_token);
    return model;
  }

  id(token) {
    return this.ids.get(token) ?? UNKNOWN;
  }

  /** Feed one id. The result holds the next token's log-probabilities, and stays usable. */
  async step({ state }, id) {
    const token = new ort.Tensor(BigInt64Array.of(BigInt(id)), [1]);
    const outputs = await this.session.run({ token, state });
    return { logProbs: outputs.log_probs.data, state: outputs.next_state };
  }

  /** The `k` likeliest tokens after `tokens`, which must be normalised as docs/text.md says. */
  async predict(tokens, k = 5) {
    let point = this.start;
    for (const token of tokens) point = await this.step(point, this.id(token));
    const ids = [...this.ids.values()].sort((a, b) => point.logProbs[b] - point.logProbs[a]);
    return ids.slice(0, k).map((id) => this.tokens[id]);
  }
}
