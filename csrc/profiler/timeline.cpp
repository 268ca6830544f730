#include "csrc/profiler/timeline.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

namespace fatwood::profiler {
namespace {

// How far a device's slices may cross because they were aligned to the host at different moments.
constexpr int64_t kDeviceSlackNs = 50'000;

// Several ops may see one sequence number. The last to begin made the backward function.
std::vector<uint64_t> flows_of(const std::vector<Event>& events, uint64_t salt) {
  std::unordered_map<uint64_t, std::pair<const Event*, const Event*>> pairs;
  for (const Event& event : events) {
    if (event.link && event.kind == Kind::kBackward) {
      pairs.try_emplace(event.link.bits, nullptr, &event);
    }
  }
  for (const Event& event : events) {
    if (event.link && event.kind != Kind::kBackward) {
      if (const auto found = pairs.find(event.link.bits); found != pairs.end()) {
        const Event*& forward = found->second.first;
        forward = forward && forward->start_ns >= event.start_ns ? forward : &event;
      }
    }
  }
  std::vector<uint64_t> flows(events.size());
  for (const auto& [link, pair] : pairs) {
    if (pair.first) {
      flows[pair.first - events.data()] = flows[pair.second - events.data()] = ++salt;
    }
  }
  return flows;
}

class Lane {
 public:
  // Adds the slice if it nests, once it has been trimmed by at most `slack`.
  bool add(Slice slice, int64_t slack) {
    slice.start_ns = std::max(slice.start_ns, slices.empty() ? 0 : slices.back().start_ns);
    slice.end_ns = std::max(slice.end_ns, slice.start_ns);
    for (; !ends_.empty(); ends_.pop_back()) {
      const int64_t end = ends_.back(), inside = end - slice.start_ns, outside = slice.end_ns - end;
      if (inside <= 0) {
        continue;
      }
      if (outside <= std::min(inside, slack)) {
        slice.end_ns = std::min(slice.end_ns, end);
        break;
      }
      if (inside > slack) {
        return false;
      }
      slice.start_ns = end;
    }
    ends_.push_back(slice.end_ns);
    slices.push_back(slice);
    return true;
  }

  std::vector<Slice> slices;

 private:
  std::vector<int64_t> ends_;  // Of the slices that are open.
};

std::vector<Lane> lanes_of(std::vector<Slice>& slices, int64_t slack) {
  // Of two with the same times, the one that ended later is the outer.
  std::sort(slices.begin(), slices.end(), [](const Slice& a, const Slice& b) {
    return std::tie(a.start_ns, b.end_ns, b.event) < std::tie(b.start_ns, a.end_ns, a.event);
  });
  std::vector<Lane> lanes(1);
  lanes[0].slices.reserve(slices.size());
  for (const Slice& slice : slices) {
    if (std::none_of(lanes.begin(), lanes.end(),
                     [&](Lane& lane) { return lane.add(slice, slack); })) {
      lanes.emplace_back().add(slice, slack);
    }
  }
  return lanes;
}

}  // namespace

std::vector<Track> arrange(const Snapshot& snapshot, uint64_t salt) {
  const std::vector<uint64_t> flows = flows_of(snapshot.events, salt);
  std::map<std::pair<int, int64_t>, std::vector<Slice>> groups;
  for (size_t i = 0; i < flows.size(); ++i) {
    const Event& event = snapshot.events[i];
    groups[{event.device, event.thread}].push_back(
        {event.start_ns, event.end_ns, &event, flows[i]});
  }

  std::vector<Track> tracks;
  for (auto& [place, slices] : groups) {
    const auto [device, thread] = place;
    const auto known = snapshot.thread_names.find(thread);
    const std::string name =
        device >= 0 ? "cuda:" + std::to_string(device) + " stream " + std::to_string(thread)
        : known != snapshot.thread_names.end() ? known->second
                                               : "thread";
    bool first = true;
    for (Lane& lane : lanes_of(slices, device >= 0 ? kDeviceSlackNs : 0)) {
      const std::string number = device >= 0 ? "" : " " + std::to_string(thread);
      tracks.push_back({first ? name : name + number + ", overlapping",
                        first && device < 0 ? thread : 0, std::move(lane.slices)});
      first = false;
    }
  }
  return tracks;
}

}  // namespace fatwood::profiler
