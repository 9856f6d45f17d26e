// Usage: node predict.js model.onnx ASSETS_FOLDER [TOKEN...]
// Checks this host against lmtool's own scores, then prints the likeliest next tokens.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Model } from "./model.js";

const [path, folder, ...tokens] = process.argv.slice(2);
const asset = async (name) => JSON.parse(await readFile(join(folder, `${name}.json`), "utf8"));
const model = await Model.load(await readFile(path), asset);

const differences = [];
for (const vector of await asset("test_vectors")) {
  let point = model.start;
  for (const [place, id] of vector.ids.entries()) {
    differences.push(Math.abs(point.logProbs[id] - vector.log_probs[place]));
    point = await model.step(point, id);
  }
}
// Engines round differently, and quantisation can turn a last digit into a whole step.
const limit = (await asset("header")).precision.startsWith("fp") ? 1e-3 : 0.05;
const mean = differences.reduce((sum, value) => sum + value) / differences.length;
if (!(mean < limit)) throw new Error(`Scores differ from lmtool's by ${mean} a token.`);
console.error(`${differences.length} scores match lmtool's, to ${mean.toExponential(1)} on average.`);

console.log((await model.predict(tokens)).join("\t"));
