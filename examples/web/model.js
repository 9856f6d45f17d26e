// lmtool's portable graph in onnxruntime-web. This file runs in a browser as it does in Node.js.

const UNKNOWN = 1;
const END = 3;
const FIRST_WORD = 4;

// The tokens of the default settings and of `--for asr`, but for numbers. See docs/embedding.md.
const HAN = "\\u3005\\u3007\\u3400-\\u4dbf\\u4e00-\\u9fff\\uf900-\\ufaff\\u{20000}-\\u{3ffff}";
const LETTER = `(?:(?![${HAN}])[\\p{L}\\p{N}\\p{M}\\u200c\\u200d])`;
const CLITIC = `(?:s|t|d|m|re|ve|ll)(?!${LETTER})`;
const INVISIBLE = /(?!\s)\p{Cc}|[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff]/gu;
const IN_NUMBER = "(?<=\\d)(?:\\.(?=\\d)|,(?=\\d{3}(?!\\d)))";
// A full stop ends a sentence if ln P(</s>) is above this there, which spares "etc.".
const FULL_STOP = /([。！？]+[”’」』）]*|(?<!\b(?:mrs?|ms|dr|st|[a-hj-z]))[.!?]+["'”’)\]]*(?=\s))/iu;
const LEAST_ENDING = { keep: -0.7, drop: -6 };

export class Model {
  /** `ort` is any bundle of onnxruntime-web, `graph` the bytes of NAME.onnx, `list` NAME.tokens.txt,
   *  and `settings` the text.json of `lmtool export --assets`. */
  static async load(ort, graph, list, settings) {
    if (["char", "subword"].includes(settings.tokens)) {
      throw new Error("This example reads whole words and Han characters, not pieces of words.");
    }
    const model = Object.assign(new Model(), { ort, settings });
    model.session = await ort.InferenceSession.create(graph, { executionProviders: ["wasm"] });
    model.tokens = list.trimEnd().split("\n").map((line) => line.slice(0, line.lastIndexOf(" ")));
    model.ids = new Map(model.tokens.map((token, id) => [token, id]).slice(FIRST_WORD));
    // A place in a text is a state and the token that is yet to be fed to it.
    const size = model.session.inputMetadata.find(({ name }) => name === "state").shape[1];
    model.start = { state: new ort.Tensor(new Float32Array(size), [1, size]), token: END };
    model.read = [];
    return model;
  }

  /** Score `candidates` at a place and find the `k` best. `after(id)` gives the next place. */
  async ask({ state, token }, candidates = [], k = 0) {
    const ids = (values, shape) =>
      new this.ort.Tensor(new BigInt64Array([...values].map(BigInt)), shape);
    const fed = {
      token: ids([token], [1]),
      state,
      candidates: ids(candidates, [1, candidates.length]),
      k: ids([k], [1]),
    };
    // Each output that is fetched is copied out of WebAssembly's memory.
    const wanted = ["log_probs", "next_state", ...(k ? ["top_log_probs", "top_ids"] : [])];
    const found = await this.session.run(fed, wanted);
    return {
      logProbs: found.log_probs.data,
      topLogProbs: found.top_log_probs?.data ?? [],
      topIds: Array.from(found.top_ids?.data ?? [], Number),
      after: (id) => ({ state: found.next_state, token: id }),
    };
  }

  tokenize(text) {
    const { settings } = this;
    if (settings.pretokenized) return text.match(/\S+/gu) ?? [];
    if (settings.control_characters === "drop") text = text.replace(INVISIBLE, "");
    if (settings.case === "fold") text = text.toLowerCase();
    if (settings.width === "fold") {
      const wide = /[\u3000\ufb00-\ufb06\uff01-\uffee]+/gu;
      text = text.replace(/[“”]/gu, '"').replace(wide, (run) => run.normalize("NFKC"));
    }
    text = text.replace(/[’‘ʼ]/gu, "'").normalize("NFC");
    const apostrophe = settings.contractions === "keep" ? "'" : `'(?!${CLITIC})`;
    const word = `${LETTER}+(?:(?:${apostrophe}|${IN_NUMBER})${LETTER}+)*`;
    const other =
      settings.punctuation === "keep" ? "\\.\\.\\.|--|——|……|\\S" : "[^\\s\\p{P}$+<=>^`|~]";
    return text.match(new RegExp(`${word}|'${CLITIC}|${other}`, "giu")) ?? [];
  }

  id(token) {
    return this.ids.get(token) ?? UNKNOWN;
  }

  /** The place after a token, or after a full stop if `token` is null. */
  async after(place, token) {
    const { logProbs, after } = await this.ask(place, token === null ? [END] : []);
    if (token !== null) return after(this.id(token));
    return logProbs[0] > LEAST_ENDING[this.settings.punctuation] ? after(END) : place;
  }

  /** The place after a line. The tokens that began the last call's line are not read again. */
  async place(line) {
    const tokens = line
      .split(FULL_STOP)
      .flatMap((part, index) => [...this.tokenize(part), ...(index % 2 ? [null] : [])]);
    const places = [this.start];
    for (const [index, token] of tokens.entries()) {
      const known = places[index] === this.read[index] && this.read[index + 1];
      if (known?.last === token) places.push(known);
      else places.push({ ...(await this.after(places[index], token)), last: token });
    }
    this.read = places;
    return places.at(-1);
  }

  /** The `k` likeliest words for the text before the cursor, whose last word may be half typed.
   *  `typed` is that half. */
  async complete(text, k = 5) {
    const line = text.slice(text.lastIndexOf("\n") + 1);
    const typed = line.slice(-64).match(new RegExp(`(?:${LETTER}['’]?)*$`, "u"))[0];
    const place = await this.place(line.slice(0, line.length - typed.length));
    const prefix = this.tokenize(typed).join("");
    let ids, logProbs;
    if (prefix) {
      ids = [...this.ids.values()].filter((id) => this.tokens[id].startsWith(prefix));
      ({ logProbs } = await this.ask(place, ids));
    } else {
      // Ask for more than k, as punctuation and the sentence's end are not offered.
      ({ topIds: ids, topLogProbs: logProbs } = await this.ask(place, [], k + 8));
    }
    const words = ids
      .map((id, index) => ({ id, word: this.tokens[id], logProb: logProbs[index] }))
      .filter(({ word }) => /^[\p{L}\p{N}]/u.test(word))
      .sort((a, b) => b.logProb - a.logProb);
    return { typed, words: words.slice(0, k) };
  }

  /** The mean error in nats a token, on the test_vectors.json of `lmtool export --assets`. */
  async check(vectors) {
    const errors = [];
    for (const { ids, log_probs } of vectors) {
      let place = this.start;
      for (const [index, id] of ids.entries()) {
        const { logProbs, after } = await this.ask(place, [id]);
        errors.push(Math.abs(logProbs[0] - log_probs[index]));
        place = after(id);
      }
    }
    return errors.reduce((sum, error) => sum + error) / errors.length;
  }
}
