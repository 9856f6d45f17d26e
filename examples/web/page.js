// The page around model.js. It reads what this command writes, from the folder ?model= or "model":
//   lmtool export examples/web/model/model.onnx --target portable --assets examples/web/model
import { Model } from "./model.js";

const query = new URLSearchParams(location.search);
const [text, words, status] = ["text", "words", "status"].map((id) => document.getElementById(id));
// Engines round differently, and quantisation can turn a last digit into a whole step.
const MOST_ERROR = { fp32: 1e-3, fp16: 1e-3, int8: 0.05, int4: 0.05 };

async function file(name, kind = "json") {
  const url = `./${encodeURIComponent(query.get("model") ?? "model")}/${name}`;
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} is missing. docs/embedding.md says how to export it.`);
  return response[kind]();
}

async function load() {
  // ?webgpu tries the bundle that a page has if its recogniser runs on the GPU.
  const bundle = query.has("webgpu") ? "ort.webgpu.min.mjs" : "ort.wasm.min.mjs";
  const ort = await import(`./node_modules/onnxruntime-web/dist/${bundle}`);
  ort.env.wasm.numThreads = 1;
  const [graph, list, settings, vocabulary, header, vectors] = await Promise.all([
    file("model.onnx", "arrayBuffer"),
    file("model.tokens.txt", "text"),
    ...["text", "vocabulary", "header", "test_vectors"].map((name) => file(`${name}.json`)),
  ]);
  const model = await Model.load(ort, graph, list, settings);
  const error = await model.check(vectors);
  if (!(error < MOST_ERROR[header.precision])) {
    throw new Error(`Scores differ from lmtool's by ${error.toPrecision(2)} nats a token.`);
  }
  const facts = `${model.tokens.length.toLocaleString("en")} tokens, ${(graph.byteLength / 1e6).toFixed(1)} MB`;
  return { model, vocabulary, about: `${facts}. Scores match the test vectors.` };
}

/** Write a word as the corpus usually did, with a capital where one was typed or is due. */
function spell({ spellings, cases, capitalized }, { id, word }, before, typed) {
  const capital = (own) => own.replace(/^./u, (letter) => letter.toUpperCase());
  const isShouted = cases[id] === "U" && word.length > 1 && typed === typed.toLowerCase();
  if (Object.hasOwn(spellings, word)) word = spellings[word];
  else if (cases[id] === "U" && !isShouted) word = word.toUpperCase();
  else if (cases[id] === "C") word = capital(word);
  const isDue = typed ? /^\p{Lu}/u.test(typed) : capitalized && /(^|\n|[.!?]\s)\s*$/.test(before);
  return isDue ? capital(word) : word;
}

function listen({ model, vocabulary, about }) {
  async function show() {
    const before = text.value.slice(0, text.selectionStart);
    const began = performance.now();
    const found = await model.complete(before);
    status.textContent = `${about} This key took ${(performance.now() - began).toFixed(1)} ms.`;
    const buttons = found.words.map((offer) => {
      const word = spell(vocabulary, offer, before, found.typed);
      const chance = document.createElement("small");
      chance.textContent = `${Number((100 * Math.exp(offer.logProb)).toPrecision(2))}%`;
      const button = document.createElement("button");
      button.append(word, chance);
      button.onclick = () => {
        const space = /\p{Script=Han}/u.test(word) ? "" : " ";
        const gap = !found.typed && /[.,;:!?]$/.test(before) ? space : "";
        const first = before.length - found.typed.length;
        text.setRangeText(gap + word + space, first, before.length, "end");
        text.focus();
        update();
      };
      return button;
    });
    words.replaceChildren(...buttons);
    words.dataset.after = before;
  }

  // A session takes one call at a time.
  let turn = Promise.resolve();
  const update = () => (turn = turn.then(show).catch(fail));
  text.oninput = text.onselectionchange = update;
  text.onkeydown = (event) => {
    if (event.key !== "Tab" || event.shiftKey || event.isComposing || !words.firstChild) return;
    event.preventDefault();
    turn.then(() => words.firstChild?.click());
  };
  text.disabled = false;
  text.focus();
  update();
}

function fail(error) {
  status.className = "failed";
  status.textContent = error.message ?? error;
}

load().then(listen).catch(fail);
