#include "csrc/profiler/sites.h"

#include <stdexcept>

#include "csrc/files/text.h"
#include "csrc/profiler/shapes.h"

namespace fatwood::profiler {
namespace {

// A site's text is its origin, and then perhaps a line break and the bytes of its shapes.
constexpr size_t kMaxText = 4096;

}  // namespace

std::string origin_of(std::string_view op, std::string_view module, std::string_view source) {
  return std::string(op) + '\n' + std::string(module) + '\n' + std::string(source);
}

SiteId find_site(Sites& sites, std::string_view origin, std::span<const int64_t> shapes) {
  if (const size_t size = origin.size() + 1 + shapes.size_bytes(); size <= kMaxText) {
    char text[kMaxText];
    text[origin.copy(text, origin.size())] = '\n';
    std::copy_n(reinterpret_cast<const char*>(shapes.data()), shapes.size_bytes(),
                text + origin.size() + 1);
    if (const SiteId id = sites.intern({text, size}, /*sparingly=*/true)) {
      return id;
    }
  }
  return sites.intern(origin);
}

Site::Labels labels_of(const Sites& sites, SiteId id) {
  std::string_view rest = sites.text(id);
  bool has_more = true;
  const auto next_line = [&] {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    has_more = line.size() < rest.size();
    rest.remove_prefix(line.size() + has_more);
    return files::valid_utf8(line);
  };
  Site::Labels labels;
  for (const size_t key : {Site::kOp, Site::kModule, Site::kSource}) {
    labels[key] = next_line();
  }
  std::vector<int64_t> words(rest.size() / sizeof(int64_t));
  rest.copy(reinterpret_cast<char*>(words.data()), rest.size());
  labels[Site::kShapes] = has_more ? describe_shapes(words) : "";
  return labels;
}

std::vector<size_t> site_keys(const std::vector<std::string>& names) {
  std::vector<size_t> keys;
  for (const std::string& name : names) {
    keys.push_back(std::ranges::find(kSiteKeys, name) - std::begin(kSiteKeys));
    if (keys.back() == std::size(kSiteKeys)) {
      throw std::invalid_argument("group_by has '" + files::printable(name) +
                                  "'. It can have op, shapes, module and source.");
    }
  }
  return keys;
}

std::vector<Site> group_sites(const Snapshot& snapshot, const std::vector<size_t>& keys) {
  std::map<Site::Labels, Site> groups;
  for (const auto& [id, site] : snapshot.sites) {
    Site::Labels labels;
    for (const size_t key : keys) {
      labels[key] = site.labels[key];
    }
    Site& group = groups.try_emplace(labels, Site{labels}).first->second;
    group.calls += site.calls;
    group.total_ns += site.total_ns;
    group.self_ns += site.self_ns;
    group.max_ns = std::max(group.max_ns, site.max_ns);
    if (site.device_ns) {
      group.device_ns = group.device_ns.value_or(0) + *site.device_ns;
    }
  }
  std::vector<Site> sorted;
  for (auto& [labels, group] : groups) {
    sorted.push_back(std::move(group));
  }
  std::ranges::stable_sort(sorted, std::greater(), &Site::total_ns);
  return sorted;
}

}  // namespace fatwood::profiler
