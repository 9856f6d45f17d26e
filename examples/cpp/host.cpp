// lmtool's portable graph from C++: rerank N-best lists, and predict next words.
//
//   host model.onnx predict [K]       reads a text on each line; prints its K likeliest next tokens
//   host model.onnx rerank [WEIGHT]   reads "score text" lines, with a blank line after each list;
//                                     prints "total <tab> ln P <tab> text" lines, the best first
//
// Texts are tokens between spaces. docs/embedding.md says how to build this, and how to make those.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <sstream>
#include <unordered_map>

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;
using Words = std::vector<std::string>;
constexpr int64_t UNKNOWN = 1, END = 3, FIRST_WORD = 4;

// The characters of UTF-8 text.
Words characters(const std::string& word) {
  Words found;
  for (char byte : word) {
    if ((byte & 0xC0) != 0x80 || found.empty()) found.emplace_back();
    found.back() += byte;
  }
  return found;
}

struct Vocabulary {
  Words tokens;
  std::unordered_map<std::string, int64_t> ids, counts;
  double length = 0;

  explicit Vocabulary(const std::filesystem::path& path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error("Cannot read " + path.string() + ".");
    for (std::string token, id; file >> token >> id; tokens.push_back(token)) {
      if (tokens.size() < FIRST_WORD) continue;
      ids[token] = tokens.size();
      for (const auto& character : characters(token)) ++counts[character], ++length;
    }
  }

  // ln P(spelling | <unk>), as docs/text.md gives it. Without it, nonsense would score well.
  double charge(const std::string& word) const {
    double escape = counts.size() + 1, stop = (ids.size() + 1) / (length + 2);
    double total = std::log(stop) - std::log1p(-stop);
    for (const auto& character : characters(word)) {
      double count = counts.count(character) ? counts.at(character) : 0;
      total += std::log1p(-stop) + std::log((count + escape / 0x110000) / (length + escape));
    }
    return total;
  }

  // The ids of a text. The charges of its unknown words are added to `log_prob`.
  Ids encode(const std::string& text, double& log_prob) const {
    Ids found;
    std::istringstream words(text);
    for (std::string word; words >> word;) {
      found.push_back(ids.count(word) ? ids.at(word) : UNKNOWN);
      if (found.back() == UNKNOWN) log_prob += charge(word);
    }
    return found;
  }
};

class Model {
 public:
  explicit Model(const std::filesystem::path& path) {
    env.DisableTelemetryEvents();
    Ort::SessionOptions settings;
    settings.SetIntraOpNumThreads(1);
    session = Ort::Session(env, path.c_str(), settings);
    size = session.GetInputTypeInfo(1).GetTensorTypeAndShapeInfo().GetShape()[1];
  }

  // Feeding END to these begins `rows` sentences.
  Floats zeros(int64_t rows) const { return Floats(rows * size); }

  // Feed a token to each of the first rows of `states`, and score each row's `candidates`. Any
  // other rows stay as they are. The next call overwrites the scores.
  const Floats& step(const Ids& tokens, Floats& states, const Ids& candidates) {
    if (tokens.empty()) throw std::invalid_argument("A step needs at least one token.");
    int64_t rows = tokens.size(), columns = candidates.size() / rows;
    log_probs.resize(candidates.size());
    run(tokens, states, candidates, 0, "log_probs", view(log_probs.data(), {rows, columns}));
    return log_probs;
  }

  // Feed a token to one state, and find the `k` likeliest tokens after it.
  Ids top(int64_t token, Floats& state, int64_t k) {
    auto found = run({token}, state, {}, k, "top_ids", Ort::Value(nullptr));
    const auto* ids = found.GetTensorData<int64_t>();
    return Ids(ids, ids + found.GetTensorTypeAndShapeInfo().GetElementCount());
  }

 private:
  // Only one answer is fetched. ONNX Runtime writes it straight into `answer`, unless that is null.
  Ort::Value run(const Ids& tokens, Floats& states, const Ids& candidates, int64_t k,
                 const char* name, Ort::Value answer) {
    const char* inputs[] = {"token", "state", "candidates", "k"};
    const char* outputs[] = {name, "next_state"};
    int64_t rows = tokens.size(), columns = candidates.size() / rows;
    next_states.resize(rows * size);
    if (states.size() < next_states.size()) throw std::invalid_argument("Each token needs a state.");
    Ort::Value fed[] = {view(tokens.data(), {rows}), view(states.data(), {rows, size}),
                        view(candidates.data(), {rows, columns}), view(&k, {1})};
    Ort::Value found[] = {std::move(answer), view(next_states.data(), {rows, size})};
    session.Run(options, inputs, fed, 4, outputs, found, 2);
    std::copy(next_states.begin(), next_states.end(), states.begin());
    return std::move(found[0]);
  }

  template <typename T>
  Ort::Value view(const T* data, std::initializer_list<int64_t> shape) {
    size_t count = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
    return Ort::Value::CreateTensor(memory, const_cast<T*>(data), count, shape.begin(), shape.size());
  }

  Ort::Env env{ORT_LOGGING_LEVEL_ERROR};
  Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::Session session{nullptr};
  Ort::RunOptions options;
  Floats log_probs, next_states;
  int64_t size;
};

void predict(Model& model, const Vocabulary& vocabulary, int64_t k) {
  for (std::string line; std::getline(std::cin, line); std::cout << std::endl) {
    auto state = model.zeros(1);
    int64_t last = END;
    double charges = 0;
    for (int64_t id : vocabulary.encode(line, charges)) model.step({last}, state, {}), last = id;
    Ids top = model.top(last, state, k);
    for (size_t place = 0; place < top.size(); ++place)
      std::cout << (place ? "\t" : "") << vocabulary.tokens.at(top[place]);
  }
}

struct Hypothesis {
  std::string text;
  Ids ids;
  double score = 0, log_prob = 0;
};

// Score a list as one batch. With the longest texts first, the rows that have ended drop off.
void score(Model& model, std::vector<Hypothesis>& list) {
  std::stable_sort(list.begin(), list.end(), [](auto& a, auto& b) { return a.ids.size() > b.ids.size(); });
  auto states = model.zeros(list.size());
  for (size_t time = 0; !list.empty() && time <= list[0].ids.size(); ++time) {
    Ids tokens, targets;
    for (const auto& own : list) {
      if (time > own.ids.size()) break;
      tokens.push_back(time ? own.ids[time - 1] : END);
      targets.push_back(time < own.ids.size() ? own.ids[time] : END);
    }
    const Floats& found = model.step(tokens, states, targets);
    for (size_t row = 0; row < tokens.size(); ++row) list[row].log_prob += found[row];
  }
}

void rerank(Model& model, const Vocabulary& vocabulary, double weight) {
  auto total = [&](const Hypothesis& own) { return own.score + weight * own.log_prob; };
  while (std::cin.peek() != EOF) {
    std::vector<Hypothesis> list;
    for (std::string line; std::getline(std::cin, line) && line.find_first_not_of(" \t\r") != line.npos;) {
      std::istringstream fields(line);
      auto& own = list.emplace_back();
      if (!(fields >> own.score)) throw std::runtime_error("Expected a score, then a text: " + line);
      std::getline(fields >> std::ws, own.text);
      own.ids = vocabulary.encode(own.text, own.log_prob);
    }
    score(model, list);
    std::stable_sort(list.begin(), list.end(), [&](auto& a, auto& b) { return total(a) > total(b); });
    for (const auto& own : list)
      std::cout << std::fixed << total(own) << '\t' << own.log_prob << '\t' << own.text << '\n';
    std::cout << std::endl;
  }
}

int main(int count, char** arguments) try {
  std::string task = count > 2 ? arguments[2] : "";
  if (task != "predict" && task != "rerank")
    throw std::runtime_error("Usage: host MODEL.onnx predict [K], or host MODEL.onnx rerank [WEIGHT]");
  Vocabulary vocabulary(std::filesystem::path(arguments[1]).replace_extension(".tokens.txt"));
  Model model(arguments[1]);
  if (task == "predict") predict(model, vocabulary, count > 3 ? std::stoi(arguments[3]) : 5);
  else rerank(model, vocabulary, count > 3 ? std::stod(arguments[3]) : 0.5);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
