#ifdef _WIN32

#include "csrc/system/process.h"

#include <pthread.h>
#include <windows.h>

#include <algorithm>
#include <vector>

namespace fatwood::system {

// Two threads of one core share its vector units, so the second gains nothing. Like the process's
// affinity, the count covers one group of up to 64 processors.
int64_t usable_cores() {
  DWORD_PTR allowed = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  using Part = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
  std::vector<Part> parts(bytes / sizeof(Part));
  GetLogicalProcessorInformation(parts.data(), &bytes);
  const int64_t cores = std::ranges::count_if(parts, [=](const Part& part) {
    return part.Relationship == RelationProcessorCore &&
           (part.ProcessorMask & (allowed ? allowed : ~allowed));
  });
  return std::max<int64_t>(cores, 1);
}

uint32_t process_id() { return GetCurrentProcessId(); }

std::string program_name() {
  wchar_t wide[MAX_PATH] = L"";
  char path[4 * MAX_PATH] = "";
  GetModuleFileNameW(nullptr, wide, MAX_PATH);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, sizeof path, nullptr, nullptr);
  const std::string_view whole = path;
  return std::string(whole.substr(whole.rfind('\\') + 1));
}

uint32_t thread_id() { return GetCurrentThreadId(); }

std::string thread_name() {
  char name[16] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  return name;
}

void name_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

void on_fork(void (*)(), void (*)(), void (*)()) {}

}  // namespace fatwood::system

#endif
