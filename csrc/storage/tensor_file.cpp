#include "csrc/storage/tensor_file.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <tuple>
#include <utility>
#include <vector>

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/files/atomic_file.h"
#include "csrc/storage/checksum.h"
#include "csrc/storage/mapped_file.h"
#include "csrc/storage/types.h"

namespace fatwood::storage {
namespace {

using files::FormatError;

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeader = 100'000'000;  // The safetensors library's own limit.
constexpr std::string_view kMetadata = "__metadata__";

// Smaller files and tensors are read. That costs little, and spares each call a look at the file.
constexpr uint64_t kLeastMappedFile = 4 << 20;
constexpr size_t kLeastAlignedTensor = 4096;

// safetensors allows no gaps, so tensors with such names fill them.
constexpr std::string_view kPadding = "fatwood/padding/";

// Every header begins so. The checksum's digits follow, and cover all that follows them.
constexpr std::string_view kPrefix = R"({"__metadata__":{"checksum":")";
constexpr size_t kSummedFrom = kPrefix.size() + Checksum::kDigits;

std::string_view contents(const Tensor& tensor) { return {tensor.data<char>(), tensor.nbytes()}; }

using Named = std::pair<std::string, Tensor>;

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
    const std::string code(facts_of(tensor.type()).code);
    const int64_t begin = std::exchange(end, end + tensor.nbytes());
    header.emplace_back(
        name, Json::Object{{"dtype", code},
                           {"shape", Json::Array(tensor.sizes().begin(), tensor.sizes().end())},
                           {"data_offsets", Json::Array{begin, end}}});
  }
  std::string text = Json(std::move(header)).dump();
  text.append(-(sizeof(uint64_t) + text.size()) % Host::kAlignment, ' ');
  FATWOOD_CHECK_VALUE(text.size() <= kMaxHeader, "The names and properties take ", text.size(),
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
int check_format(const Json& header, Format format) {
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
    throw FormatError(str("It has format version ", version, ", and this Fatwood reads up to ",
                          format.version, ". Upgrade Fatwood."));
  }
  return version;
}

struct Entry {
  const std::string* name;
  Type type;
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

Entry entry_of(const std::string& name, const Json& json) {
  const Json::Array& offsets = json["data_offsets"].array();
  if (offsets.size() != 2 || json["shape"].array().size() > Tensor::kMaxRank) {
    json.refuse("a tensor's place and shape");
  }
  Entry entry{
      &name, type_with_code(json["dtype"].text()), {}, offsets[0].count(), offsets[1].count()};
  // The strides of an empty tensor must not overflow either.
  int64_t bytes = bytes_of(entry.type);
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
    throw FormatError(str("It has ", data_size, " bytes of tensors, and should have ", end,
                          ". Copy or save it again."));
  }
  return entries;
}

void add_checked(Tensors& tensors, const std::string& name, const Tensor& tensor) {
  const std::string_view bytes = contents(tensor);
  if (!tensors.emplace(name, tensor).second ||
      (tensor.type() == Type::kBool && bytes.find_first_not_of({"\0\1", 2}) != bytes.npos)) {
    throw FormatError("The tensor " + shown(name) + " is damaged.");
  }
}

Tensors read_tensors(files::InputFile& input, const Json& header, Checksum& checksum) {
  Tensors tensors;
  for (const Entry& entry : entries_of(header, input.remaining())) {
    // Each has its own aligned memory, since kernels' rounding can depend on the alignment.
    const Tensor tensor = empty(entry.shape, entry.type);
    input.read(tensor.mutable_data(), tensor.nbytes());
    checksum.add(contents(tensor));
    add_checked(tensors, *entry.name, tensor);
  }
  return tensors;
}

Tensors map_tensors(const std::shared_ptr<MappedFile>& file, const Json& header, size_t start) {
  Tensors tensors;
  for (const Entry& entry : entries_of(header, file->bytes().size() - start)) {
    char* const first = file->bytes().data() + start + entry.begin;
    const size_t bytes = entry.end - entry.begin;
    std::shared_ptr<Memory> memory;
    if (bytes && (start + entry.begin) % Host::kAlignment == 0) {
      memory = host().wrap(first, bytes, kCpu, file);
      memory->source = file;
    } else {
      memory = host().allocate(bytes);
      std::copy_n(first, bytes, static_cast<char*>(memory->mutable_data()));
    }
    add_checked(tensors, *entry.name, {std::move(memory), entry.type, entry.shape});
  }
  return tensors;
}

// The large ones come first, each at a multiple of the alignment. Of the others the widest do,
// which aligns their elements.
std::vector<Named> laid_out(const Tensors& tensors, bool aligns) {
  std::vector<Named> large, small;
  for (const auto& [name, tensor] : tensors) {
    FATWOOD_CHECK_TYPE(!facts_of(tensor.type()).code.empty(), shown(name), " is ", describe(tensor),
                       ", which safetensors cannot hold. Convert it to another type.");
    FATWOOD_CHECK_VALUE(!aligns || !name.starts_with(kPadding),
                        "The file has its own use for the name ", shown(name),
                        ". Rename the weight.");
    const bool is_large = aligns && tensor.nbytes() >= kLeastAlignedTensor;
    (is_large ? large : small).emplace_back(name, contiguous(tensor));
    if (const int64_t gap = -tensor.nbytes() % Host::kAlignment; is_large && gap) {
      large.emplace_back(str(kPadding, large.size()), full({gap}, 0, Type::kUInt8));
    }
  }
  for (const size_t width : {8, 4, 2, 1}) {
    std::ranges::copy_if(small, std::back_inserter(large), [&](const Named& named) {
      return bytes_of(named.second.type()) == width;
    });
  }
  return large;
}

}  // namespace

void TensorFile::add(const std::string& name, Tensor tensor) {
  FATWOOD_CHECK_VALUE(name != kMetadata && tensors.emplace(name, std::move(tensor)).second,
                      "The file has its own use for the name ", shown(name),
                      ". Rename the weight.");
}

Tensor TensorFile::take(const std::string& name) {
  const auto found = tensors.extract(name);
  if (!found) {
    throw FormatError("It lacks the tensor " + shown(name) + ".");
  }
  return found.mapped();
}

void write_tensor_file(const std::string& path, Format format, const TensorFile& file) {
  const std::vector<Named> tensors = laid_out(file.tensors, format.version >= format.mapped_since);
  std::string header = header_for(format, file.description, tensors);
  Checksum checksum;
  checksum.add(std::string_view(header).substr(kSummedFrom));
  for (const Named& each : tensors) {
    checksum.add(contents(each.second));
  }
  header.replace(kPrefix.size(), Checksum::kDigits, checksum.digits());

  files::AtomicFile output(path);
  const uint64_t size = header.size();
  output.write({reinterpret_cast<const char*>(&size), sizeof size});
  output.write(header);
  for (const Named& each : tensors) {
    output.write(contents(each.second));
  }
  output.sync();
  output.commit();
}

TensorFile read_tensor_file(files::InputFile& input, Format format) {
  const std::string text = read_header(input, "Fatwood " + std::string(format.kind));
  const Json header = Json::parse(text);
  const bool is_aligned = check_format(header, format) >= format.mapped_since;
  const FormatError damaged(
      "Its checksum is wrong: it is damaged, or another program has changed it. Copy or save it "
      "again.");
  if (text.size() < kSummedFrom || !text.starts_with(kPrefix)) {
    throw damaged;
  }

  TensorFile file{{}, header[kMetadata]["description"].text()};
  const std::string digits = text.substr(kPrefix.size(), Checksum::kDigits);
  if (is_aligned && input.descriptor() >= 0 && input.remaining() >= kLeastMappedFile) {
    const size_t start = sizeof(uint64_t) + text.size();
    entries_of(header, input.remaining());  // It says more of a file that is cut short.
    const auto mapped = std::make_shared<MappedFile>(input.descriptor(), input.path(),
                                                     sizeof(uint64_t) + kSummedFrom, digits);
    if (mapped->bytes().size() != start + input.remaining() || !mapped->is_whole()) {
      throw damaged;
    }
    file.tensors = map_tensors(mapped, header, start);
  } else {
    Checksum checksum;
    checksum.add(std::string_view(text).substr(kSummedFrom));
    file.tensors = read_tensors(input, header, checksum);
    if (checksum.digits() != digits) {
      throw damaged;
    }
  }
  std::erase_if(file.tensors,
                [&](const auto& named) { return is_aligned && named.first.starts_with(kPadding); });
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
