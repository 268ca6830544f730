// Files, pages and threads, as the system that it runs on gives them.
#include <cstring>
#include <filesystem>
#include <optional>
#include <thread>

#include "csrc/files/atomic_file.h"
#include "csrc/files/errors.h"
#include "csrc/files/input_file.h"
#include "csrc/files/mapping.h"
#include "csrc/system/pages.h"
#include "csrc/system/process.h"
#include "tests/expect.h"

namespace {

using namespace fatwood;
namespace fs = std::filesystem;

const std::string kRoot = getenv("TEST_TMPDIR");

fs::path path_of(const std::string& text) { return std::u8string(text.begin(), text.end()); }

std::string new_folder(const std::string& name) {
  fs::create_directory(path_of(kRoot + "/" + name));
  return kRoot + "/" + name;
}

int64_t count_files(const std::string& folder) {
  return std::distance(fs::directory_iterator(path_of(folder)), {});
}

void save(const std::string& path, std::string_view bytes) {
  files::AtomicFile file(path);
  file.write(bytes);
  file.sync();
  file.commit();
}

std::string read(const std::string& path) { return files::InputFile(path).read_rest(); }

template <typename Function>
int error_of(Function function) {
  try {
    function();
  } catch (const files::AccessError& error) {
    return error.code().value();
  }
  return 0;
}

void check_names() {
  // Text mode would change these bytes, and end at the first.
  const std::string bytes("\x1a\r\n\n\0\xff", 6), folder = new_folder("données 模型 🔥");
  save(folder + "/é.fw", bytes);
  EXPECT(read(folder + "/../données 模型 🔥/./é.fw") == bytes && count_files(folder) == 1);
  EXPECT(fs::file_size(path_of(folder + "/é.fw")) == bytes.size());

  // Windows' old limit is 260 characters.
  const std::string deep = new_folder(std::string(60, 'd')) + "/" + std::string(240, 'f');
  save(deep, "long");
  EXPECT(read(deep) == "long");
}

void check_refusals() {
  const std::string folder = new_folder("refusals");
  EXPECT(error_of([&] { read(folder + "/absent"); }) == ENOENT);
  EXPECT(error_of([&] { save(folder + "/absent/file", ""); }) == ENOENT);
  EXPECT(error_of([&] { read(folder); }) == EISDIR);
  EXPECT(error_of([&] { save(folder, ""); }) == EISDIR);
  EXPECT(error_of([&] { save("", ""); }) == ENOENT);
  EXPECT(error_of([&] { save(folder + std::string("/a\0b", 4), ""); }) == ENOENT);
#ifdef _WIN32
  EXPECT(error_of([&] { save(folder + "/\xff", ""); }) == EILSEQ);
  EXPECT(error_of([&] { save("NUL", ""); }) == ENOTSUP);
#endif
  EXPECT(count_files(folder) == 0);
}

void check_saves() {
  const std::string folder = new_folder("saves"), path = folder + "/file";
  save(path, "old");
  {
    files::AtomicFile abandoned(path);
    abandoned.write("half");
    EXPECT(read(path) == "old");
  }
  EXPECT(read(path) == "old" && count_files(folder) == 1);
  save(path, "new");
  EXPECT(read(path) == "new" && count_files(folder) == 1);
}

void check_mappings() {
  const std::string folder = new_folder("mappings"), path = folder + "/file", old(1 << 20, 'a');
  save(path, old);
  std::optional<files::Mapping> mapping;
  mapping.emplace(files::InputFile(path).descriptor(), path);
  const std::span<char> bytes = mapping->bytes();
  const int64_t written_at = mapping->written_at();

  // A save takes the name from a file that is mapped, which stays as it was.
  save(path, "new");
  system::drop_file_pages(bytes.data(), bytes.size());
  EXPECT(std::string_view(bytes.data(), bytes.size()) == old && read(path) == "new");
  EXPECT(written_at >= 0 && mapping->written_at() == written_at);
  mapping.emplace(files::InputFile(path).descriptor(), path);
  mapping->bytes()[0] = 'N';
  EXPECT(read(path) == "new");
  mapping.reset();
  EXPECT(count_files(folder) == 1);
}

void check_pages() {
  constexpr size_t kBytes = 5 << 20;
  auto* const pages = static_cast<char*>(system::map_zeros(kBytes));
  EXPECT(pages && !pages[0] && !pages[kBytes - 1] && !system::map_zeros(SIZE_MAX / 2));
  system::prefer_huge_pages(pages, kBytes);
  std::memset(pages, 1, kBytes);
  const char expected = system::zero_again(pages, kBytes) ? 0 : 1;
  EXPECT(pages[0] == expected && pages[kBytes - 1] == expected);
  system::discard(pages, kBytes);
  pages[0] = 1;
  system::unmap(pages, kBytes);
}

void check_threads() {
  EXPECT(system::usable_cores() >= 1 && system::program_name().starts_with("system_test"));
  std::thread([first = system::thread_id()] {
    system::name_thread("fatwood batcher");
    EXPECT(system::thread_name() == "fatwood batcher" && system::thread_id() != first);
  }).join();
}

}  // namespace

int main() {
  check_names();
  check_refusals();
  check_saves();
  check_mappings();
  check_pages();
  check_threads();
}
