#include "csrc/storage/tensor_file.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <tuple>
#include <vector>

#include "csrc/files/atomic_file.h"
#include "csrc/storage/checksum.h"
#include "csrc/storage/types.h"

namespace fatwood::storage {
namespace {

using files::FormatError;

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeader = 100'000'000;  // The safetensors library's own limit.
constexpr size_t kMaxRank = 64;
constexpr std::string_view kMetadata = "__metadata__";

// Every header begins so. The checksum's digits follow, and cover all that follows them.
constexpr std::string_view kPrefix = R"({"__metadata__":{"checksum":")";
constexpr size_t kSummedFrom = kPrefix.size() + Checksum::kDigits;

std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

using Named = std::pair<std::string, at::Tensor>;

std::string header_for(Format format, const std::string& description,
                       const std::vector<Named>& tensors) {
  Json::Object header;
  header.emplace_back(kMetadata, Json::Object{{"checksum", std::string(Checksum::kDigits, '0')},
                                              {"fatwood", std::string(format.kind)},
                                              {"version", std::to_string(format.version)},
                                              {"format", "pt"},
                                              {"description", description}});
  int64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::string code(type_code(tensor.scalar_type()));
    TORCH_CHECK_TYPE(!code.empty(), shown(name), " is ", describe(tensor),
                     ", which safetensors cannot hold. Convert it to another type.");
    const int64_t begin = std::exchange(end, end + tensor.nbytes());
    header.emplace_back(
        name, Json::Object{{"dtype", code},
                           {"shape", Json::Array(tensor.sizes().begin(), tensor.sizes().end())},
                           {"data_offsets", Json::Array{begin, end}}});
  }
  std::string text = Json(std::move(header)).dump();
  text.append(-text.size() % 8, ' ');
  TORCH_CHECK_VALUE(text.size() <= kMaxHeader, "The names and properties take ", text.size(),
                    " bytes, and the limit is ", kMaxHeader, ". Store less.");
  return text;
}

std::string read_header(files::InputFile& input, const std::string& kind) {
  uint64_t size = 0;
  char first = 0;
  if (input.remaining() > sizeof size) {
    input.read(&size, sizeof size);
    input.read(&first, 1);
  }
  if (first != '{' || size == 0 || size > kMaxHeader) {
    throw FormatError("It is not a " + kind + ", or its start is damaged.");
  }
  if (size - 1 > input.remaining()) {
    throw FormatError("It is cut short. Copy or save it again.");
  }
  std::string header(size, first);
  input.read(header.data() + 1, size - 1);
  return header;
}

// Before the checksum, which a later version may compute otherwise.
void check_format(const Json& header, Format format) {
  const std::string kind(format.kind);
  const Json* metadata = header.find(kMetadata);
  if (!metadata || !metadata->find("fatwood")) {
    throw FormatError("It is a safetensors file, but not a Fatwood " + kind + ".");
  }
  if (const std::string& found = (*metadata)["fatwood"].text(); found != kind) {
    throw FormatError("It is a " + shown(found) + " file, and a " + kind + " is needed here.");
  }
  const std::string& text = (*metadata)["version"].text();
  int version = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, version).ptr != end || version < 1) {
    (*metadata)["version"].refuse("a format version");
  }
  if (version > format.version) {
    throw FormatError(c10::str("It has format version ", version, ", and this Fatwood reads up to ",
                               format.version, ". Upgrade Fatwood."));
  }
}

struct Entry {
  const std::string* name;
  at::ScalarType type;
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

Entry entry_of(const std::string& name, const Json& json) {
  const Json::Array& offsets = json["data_offsets"].array();
  if (offsets.size() != 2 || json["shape"].array().size() > kMaxRank) {
    json.refuse("a tensor's place and shape");
  }
  Entry entry{
      &name, type_with_code(json["dtype"].text()), {}, offsets[0].count(), offsets[1].count()};
  // The strides of an empty tensor must not overflow either.
  int64_t bytes = c10::elementSize(entry.type);
  bool is_empty = false, overflows = false;
  for (const Json& size : json["shape"].array()) {
    is_empty |= entry.shape.emplace_back(size.count()) == 0;
    overflows |= __builtin_mul_overflow(bytes, std::max<int64_t>(size.count(), 1), &bytes);
  }
  if (overflows || entry.end - entry.begin != (is_empty ? 0 : bytes)) {
    throw FormatError("The shape of " + shown(name) + " does not fit its bytes.");
  }
  return entry;
}

// In the order of the data, which they cover exactly. So they can claim no more than the file has.
std::vector<Entry> entries_of(const Json& header, uint64_t data_size) {
  std::vector<Entry> entries;
  for (const auto& [name, json] : header.object()) {
    if (name != kMetadata) {
      entries.push_back(entry_of(name, json));
    }
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != std::exchange(end, entry.end)) {
      throw FormatError(shown(*entry.name) + " does not begin where the last tensor ends.");
    }
  }
  if (static_cast<uint64_t>(end) != data_size) {
    throw FormatError(c10::str("It has ", data_size, " bytes of tensors, and should have ", end,
                               ". Copy or save it again."));
  }
  return entries;
}

Tensors read_tensors(files::InputFile& input, const Json& header, Checksum& checksum) {
  Tensors tensors;
  for (const Entry& entry : entries_of(header, input.remaining())) {
    // Each has its own aligned memory, since kernels' rounding can depend on the alignment.
    const at::Tensor tensor = at::empty(entry.shape, entry.type);
    input.read(tensor.data_ptr(), tensor.nbytes());
    const std::string_view bytes = bytes_of(tensor);
    checksum.add(bytes);
    if (!tensors.emplace(*entry.name, tensor).second ||
        (entry.type == at::kBool && bytes.find_first_not_of({"\0\1", 2}) != bytes.npos)) {
      throw FormatError("The tensor " + shown(*entry.name) + " is damaged.");
    }
  }
  return tensors;
}

}  // namespace

void TensorFile::add(const std::string& name, at::Tensor tensor) {
  TORCH_CHECK_VALUE(name != kMetadata && tensors.emplace(name, std::move(tensor)).second,
                    "The file has its own use for the name ", shown(name), ". Rename the weight.");
}

at::Tensor TensorFile::take(const std::string& name) {
  const auto found = tensors.extract(name);
  if (!found) {
    throw FormatError("It lacks the tensor " + shown(name) + ".");
  }
  return found.mapped();
}

void write_tensor_file(const std::string& path, Format format, const TensorFile& file) {
  std::vector<Named> tensors;
  for (const auto& [name, tensor] : file.tensors) {
    tensors.emplace_back(name, tensor.cpu().resolve_conj().resolve_neg().contiguous());
  }
  // The widest first, which aligns each for a reader that maps the file.
  std::stable_sort(tensors.begin(), tensors.end(), [](const Named& a, const Named& b) {
    return a.second.element_size() > b.second.element_size();
  });

  std::string header = header_for(format, file.description, tensors);
  Checksum checksum;
  checksum.add(std::string_view(header).substr(kSummedFrom));
  for (const Named& each : tensors) {
    checksum.add(bytes_of(each.second));
  }
  header.replace(kPrefix.size(), Checksum::kDigits, checksum.digits());

  files::AtomicFile output(path);
  const uint64_t size = header.size();
  output.write({reinterpret_cast<const char*>(&size), sizeof size});
  output.write(header);
  for (const Named& each : tensors) {
    output.write(bytes_of(each.second));
  }
  output.sync();
  output.commit();
}

TensorFile read_tensor_file(files::InputFile& input, Format format) {
  const std::string text = read_header(input, "Fatwood " + std::string(format.kind));
  const Json header = Json::parse(text);
  check_format(header, format);
  const FormatError damaged(
      "Its checksum is wrong: it is damaged, or another program has changed it. Copy or save it "
      "again.");
  if (text.size() < kSummedFrom || !text.starts_with(kPrefix)) {
    throw damaged;
  }

  TensorFile file{{}, header[kMetadata]["description"].text()};
  Checksum checksum;
  checksum.add(std::string_view(text).substr(kSummedFrom));
  file.tensors = read_tensors(input, header, checksum);
  if (text.compare(kPrefix.size(), Checksum::kDigits, checksum.digits()) != 0) {
    throw damaged;
  }
  return file;
}

Tensors read_safetensors(const std::string& path) {
  return reading(path, [&] {
    files::InputFile input(path);
    Checksum unused;
    return read_tensors(input, Json::parse(read_header(input, "safetensors file")), unused);
  });
}

}  // namespace fatwood::storage
