#ifndef _WIN32

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "csrc/system/process.h"

namespace fatwood::system {

#ifdef __linux__

namespace {

// The first number in a file, or 0.
int64_t number_in(const std::string& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

// Two threads of one core share its vector units, so the second gains nothing.
int64_t allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return std::thread::hardware_concurrency();
  }
  std::set<int64_t> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) {
      std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                             "/topology/thread_siblings_list");
      int64_t first;
      cores.insert(siblings >> first ? first : cpu);
    }
  }
  return cores.size();
}

// In whole cores, or 0 if there is none. cgroups have two versions.
int64_t quota() {
  int64_t time = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> time >> period)) {
    time = number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    period = number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  }
  return time > 0 && period > 0 ? (time + period - 1) / period : 0;
}

}  // namespace

int64_t usable_cores() {
  const int64_t cores = std::max<int64_t>(allowed_cores(), 1), limit = quota();
  return limit ? std::min(cores, limit) : cores;
}

#else

int64_t usable_cores() { return std::max(std::thread::hardware_concurrency(), 1u); }

#endif

}  // namespace fatwood::system

#endif
