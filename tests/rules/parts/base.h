#pragma once

#include <string>
#include <vector>

// The files whose static initialisers have run, once for each run.
std::vector<std::string>& loaded();

struct Announcement {
  explicit Announcement(const char* name) { loaded().emplace_back(name); }
};
