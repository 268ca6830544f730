#include "csrc/profiler/shapes.h"

namespace fatwood::profiler {
namespace {

void describe_item(const int64_t*& word, std::string& text) {
  const int64_t count = *word++;
  text += '[';
  for (int64_t i = 0; i < std::abs(count); ++i) {
    text += i ? ", " : "";
    if (count < 0) {
      describe_item(word, text);
    } else {
      text += std::to_string(*word++);
    }
  }
  text += ']';
}

}  // namespace

std::optional<std::string> describe_shapes(const Ring<int64_t>::Copy& ring, ShapesPlace place) {
  const uint64_t start = place.start;
  if (!place.words || start < ring.first || start + place.words > ring.first + ring.items.size()) {
    return std::nullopt;
  }
  return describe_shapes(std::span(ring.items).subspan(start - ring.first, place.words));
}

std::string describe_shapes(std::span<const int64_t> words) {
  std::string text = "[";
  const int64_t* word = words.data();
  for (const int64_t* const end = word + words.size(); word < end;) {
    describe_item(word, text);
    text += word < end ? ", " : "";
  }
  return text + "]";
}

}  // namespace fatwood::profiler
