#include "csrc/serving/trials.h"

#include <algorithm>
#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/base/random.h"

namespace fatwood::serving {
namespace {

using storage::shown;

// Of an element's magnitude plus the usual one. A sum in another order differs by far less.
constexpr double kTolerance = 1e-4, kToleranceIn16Bits = 5e-2;

// Between runs of the same shapes, whose sums have one order.
constexpr double kStrictTolerance = 1e-6;

constexpr int64_t kOtherSize = 4;  // For a symbol that is neither the batch nor the length.

bool has_16_bits(const program::Stored& program) {
  return std::ranges::any_of(program.graphs, [](const auto& graph) {
    return graph->text.find("\"float16\"") != std::string::npos ||
           graph->text.find("\"bfloat16\"") != std::string::npos;
  });
}

std::vector<double> numbers_of(const Tensor& tensor) {
  const Tensor wide = contiguous(tensor, Type::kFloat64);
  return {wide.data<double>(), wide.data<double>() + wide.numel()};
}

// A median, so that a few huge elements, such as masked logits, excuse no others.
[[clang::minsize]] double usual_magnitude(std::vector<double> numbers) {
  std::erase_if(numbers, [](double x) { return x == 0 || !(std::abs(x) < 1e8); });
  const auto middle = numbers.begin() + numbers.size() / 2;
  std::ranges::nth_element(numbers, middle, {}, [](double x) { return std::abs(x); });
  return numbers.empty() ? 0 : std::abs(*middle);
}

// Makes up requests.
struct Maker {
  const Joining& joining;
  const Padding& padding;
  int64_t rows = 1;
  std::vector<int64_t> limits;  // Each input's integers are below it.
  Random random = {};

  // They have sizes and types, and no elements.
  [[clang::minsize]] TensorList shaped(int64_t length) const {
    TensorList inputs;
    for (const program::Port& port : joining.signature().inputs) {
      Sizes sizes;
      for (const program::Port::Size& size : port.shape) {
        sizes.push_back(size.fixed < 0 ? kOtherSize : size.fixed);
      }
      sizes[joining.input_axes()[inputs.size()]] = rows;
      for (const int64_t axis : padding.input_axes[inputs.size()]) {
        sizes[axis] = length;
      }
      inputs.emplace_back(nullptr, port.type, sizes);
    }
    return inputs;
  }

  bool is_taken(int64_t length) const {
    return joining.graph_of(shaped(length)) == joining.usual();
  }

  [[clang::minsize]] TensorList request(int64_t length, double scale = 1) {
    TensorList inputs = shaped(length);
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = empty(inputs[i].sizes(), inputs[i].type());
      const Tensor drawn = empty(inputs[i].sizes(), Type::kFloat64);
      std::generate_n(drawn.mutable_data<double>(), drawn.numel(), [&] {
        const double share = (random.next_key() >> 11) * 0x1p-53;
        return kFloats.has(inputs[i].type()) ? (2 * share - 1) * scale
                                             : std::floor(share * limits[i]);
      });
      copy(inputs[i], drawn);
    }
    fill(inputs[padding.mask], padding.token());
    return inputs;
  }

  // Only a run can tell which integers an input takes, such as how large a vocabulary is.
  [[clang::minsize]] void widen_integers(const Trials::Run& run, int64_t length) {
    for (size_t i = 0; i < limits.size(); ++i) {
      const Type type = joining.signature().inputs[i].type;
      for (const int64_t limit : {100, 10, 2}) {
        if (i == padding.mask || kFloats.has(type) || limits[i] > 1 ||
            (type == Type::kBool && limit > 2)) {
          continue;
        }
        try {
          const TensorList inputs = request(length);
          fill(inputs[i], limit - 1);
          run(inputs);
          limits[i] = limit;
        } catch (const std::exception&) {
        }
      }
    }
  }
};

}  // namespace

struct Trials::Case {
  int64_t length, padded_length;
  TensorList inputs, outputs;
  TensorList noise;  // Inputs of the padded length.
};

[[clang::minsize]] Trials::Trials(const Joining& joining, const program::Stored& program,
                                  const Run& run, Padding& padding)
    : signature_(joining.signature()),
      tolerance_(has_16_bits(program) ? kToleranceIn16Bits : kTolerance),
      scales_(signature_.outputs.size()) {
  Maker maker{joining, padding, 1, std::vector<int64_t>(signature_.inputs.size(), 1)};
  // The shortest is padded to the longest, which also shows a step anywhere between them.
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (maker.rows = joining.least_rows(); ranges.empty() && maker.rows <= 4; ++maker.rows) {
    int64_t next = 1;
    for (int64_t high : padding.buckets) {
      int64_t low = std::exchange(next, high + 1);
      for (; low < high && !maker.is_taken(low); ++low) {
      }
      for (; low < high && !maker.is_taken(high); --high) {
      }
      if (low < high) {
        ranges.emplace_back(low, high);
      }
    }
  }
  --maker.rows;
  FATWOOD_CHECK_VALUE(!ranges.empty(), "No bucket of ", Ints(padding.buckets),
                      " has two lengths that the program takes, so padding cannot be tested. "
                      "Change length_buckets, or the limits in dynamic_shapes.");
  if (const auto [low, high] = ranges[0]; high - low > 1) {  // Odd and even lengths may differ.
    ranges.emplace_back(low + 1, high);
    ranges.emplace_back(low + 1, low + 2);
    ranges.emplace_back(low, low + 1);
  }
  maker.widen_integers(run, ranges[0].second);

  std::vector<Case> cases;
  for (const auto& [low, high] : ranges) {
    Case tried{low, high, maker.request(low), {}, maker.request(high, 30)};
    try {
      TensorList copies;
      for (const Tensor& input : tried.inputs) {
        copies.push_back(clone(input));
      }
      tried.outputs = run(copies);
    } catch (const std::exception& error) {
      FATWOOD_CHECK_VALUE(low == 1 && ranges[0].second > 2,
                          "Padding cannot be tested, since the program fails on a made-up request "
                          "of length ",
                          low, ". ", error.what());
      padding.shortest = 2;  // A model may squeeze a size of 1 away.
      continue;
    }
    for (size_t i = 0; i < scales_.size(); ++i) {
      scales_[i] = std::max(scales_[i], usual_magnitude(numbers_of(tried.outputs[i])));
    }
    cases.push_back(std::move(tried));
  }

  std::string faults[2];
  for (const bool is_on_left : {false, true}) {
    padding.is_on_left = is_on_left;
    std::string& fault = faults[is_on_left];
    for (size_t i = 0; i < cases.size() && fault.empty(); ++i) {
      fault = fault_in(cases[i], run, padding);
    }
    if (fault.empty()) {
      return;
    }
  }
  throw ValueError(
      str("The program does not ignore padded places. With them on the right, ", faults[0],
          " On the left, ", faults[1], " The mask ", shown(signature_.inputs[padding.mask].name),
          " had ", padding.token(), " for a token and ", padding.value(padding.mask),
          " for padding. If the model needs other padding there or in another input, give it in "
          "pad_values. Otherwise export it in eval mode, with the mask in every sum, mean and "
          "convolution along the length, or leave out length_buckets."));
}

[[clang::minsize]] std::string Trials::fault_in(const Case& tried, const Run& run,
                                                const Padding& padding) const {
  const auto run_padded = [&](bool with_noise) {
    TensorList inputs;
    for (size_t i = 0; i < tried.inputs.size(); ++i) {
      const Tensor& input = inputs.emplace_back(clone(tried.noise[i]));
      if (!with_noise || padding.values[i] || i == padding.mask) {
        fill(input, padding.value(i));
      }
      copy(padding.part(input, padding.input_axes[i], tried.length), tried.inputs[i]);
    }
    TensorList outputs = run(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = padding.part(clone(outputs[i]), padding.output_axes[i], tried.length);
    }
    return outputs;
  };
  const std::string place = str("from ", tried.length, " places to ", tried.padded_length, ", ");
  try {
    const TensorList padded = run_padded(false);
    if (const std::string fault = difference(tried.outputs, padded); !fault.empty()) {
      return place + fault + ".";
    }
    // This shows a leak that is smaller than rounding, or that zeros happen to hide.
    const std::string fault = difference(padded, run_padded(true), kStrictTolerance);
    return fault.empty() ? "" : place + fault + " when the padding is not zeros.";
  } catch (const std::exception& error) {
    return place + "it fails: " + error.what();
  }
}

[[clang::minsize]] std::string Trials::difference(const TensorList& expected,
                                                  const TensorList& found, double tolerance) const {
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string name = "the output " + shown(signature_.outputs[i].name);
    if (!std::ranges::equal(expected[i].sizes(), found[i].sizes())) {
      return str(name, " changes from ", describe(expected[i]), " to ", describe(found[i]));
    }
    const std::vector<double> wanted = numbers_of(expected[i]), got = numbers_of(found[i]);
    const double scale = std::max(scales_[i], usual_magnitude(wanted));
    const double share = kFloats.has(expected[i].type()) ? tolerance : 0;
    for (size_t at = 0; at < wanted.size(); ++at) {
      const double a = wanted[at], b = got[at];
      const bool is_near = std::isfinite(a) && std::abs(a - b) <= share * (std::abs(a) + scale);
      if (a != b && !is_near && !(std::isnan(a) && std::isnan(b))) {
        return str(name, " changes from ", a, " to ", b);
      }
    }
  }
  return "";
}

}  // namespace fatwood::serving
