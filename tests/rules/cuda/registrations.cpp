// Loaded before the CUDA runtime, this prints each kernel that is registered, and by which file.
#include <dlfcn.h>

#include <cstdio>

extern "C" void __cudaRegisterFunction(void** /*fatbin*/, const char* host_function,
                                       char* /*device_function*/, const char* name, ...) {
  Dl_info owner{};
  dladdr(host_function, &owner);
  std::printf("%s %s\n", name, owner.dli_fname);
}
