// Classifies the quickstart's digits from C++, through a batcher: classify digits.fw < PIXELS
//
// It reads rows of 64 numbers, and prints each row's scores. A server would submit from the thread
// of each connection.
#include <cstdio>
#include <fatwood/serving.hpp>

int main(int argc, char** argv) try {
  const fatwood::Program program(argc > 1 ? argv[1] : "digits.fw");
  const int64_t width = program.inputs()[0].shape[1];
  fatwood::Batcher batcher(program, /*max_batch_size=*/32, /*max_delay_ms=*/2);

  std::vector<fatwood::Request> requests;
  std::vector<float> row;
  for (float pixel; std::scanf("%f", &pixel) == 1;) {
    row.push_back(pixel);
    if (static_cast<int64_t>(row.size()) == width) {
      requests.push_back(batcher.submit(fatwood::TensorView(row.data(), {1, width})));
      row.clear();
    }
  }
  for (const fatwood::Request& request : requests) {
    const fatwood::Output scores = request.wait()[0];
    for (size_t i = 0; i < scores.size(); ++i) {
      std::printf("%.9g ", scores.data<float>()[i]);
    }
    std::printf("\n");
  }
} catch (const fatwood::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
