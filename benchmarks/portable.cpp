// Usage: PROGRAM MODEL.onnx. For each line of ids, prints the seconds that the C++ example's step
// takes on average, each step scoring the next id.
#define main example_main
#include "../examples/cpp/host.cpp"
#undef main

#include <ctime>
#include <iterator>

int main(int, char** arguments) {
  Model model(arguments[1]);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream fields(line);
    Ids ids(std::istream_iterator<int64_t>(fields), {});
    auto state = model.zeros(1);
    int64_t last = END;
    std::clock_t began = std::clock();
    for (int64_t id : ids) model.step({last}, state, {id}), last = id;
    std::cout << double(std::clock() - began) / CLOCKS_PER_SEC / ids.size() << std::endl;
  }
}
