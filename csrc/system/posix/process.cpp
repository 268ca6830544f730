#ifndef _WIN32

#include "csrc/system/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

namespace fatwood::system {

uint32_t process_id() { return getpid(); }

std::string program_name() {
#if defined(__linux__) && !defined(__ANDROID__)
  return program_invocation_short_name;
#else
  return getprogname();
#endif
}

#ifdef __linux__

uint32_t thread_id() { return syscall(SYS_gettid); }

std::string thread_name() {
  char name[16] = "";
  prctl(PR_GET_NAME, name);
  return name;
}

void name_thread(const char* name) { prctl(PR_SET_NAME, name); }

#else  // Apple's systems.

uint32_t thread_id() { return pthread_mach_thread_np(pthread_self()); }

std::string thread_name() {
  char name[64] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  return name;
}

void name_thread(const char* name) { pthread_setname_np(name); }

#endif

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

}  // namespace fatwood::system

#endif
