// This process and its threads.
#pragma once

#include <cstdint>
#include <string>

namespace fatwood::system {

// The physical cores that the process may run on, or fewer if its container has a quota of time.
int64_t usable_cores();

uint32_t process_id();

// Without its folder. It may be empty.
std::string program_name();

// Of the calling thread. A name has up to 15 bytes.
uint32_t thread_id();
std::string thread_name();
void name_thread(const char* name);

// As pthread_atfork, where there are forks.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

}  // namespace fatwood::system
