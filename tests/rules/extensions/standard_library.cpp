// Uses parts of libstdc++ that are newer than manylinux_2_28's, and so are linked statically.
#include <Python.h>

#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <future>
#include <iostream>
#include <sstream>

static std::string describe() {
  std::ostringstream text;
  char digits[32];
  text << std::string(digits, std::to_chars(digits, digits + sizeof digits, 0.1).ptr) << ' ' << 2.5;
  try {
    std::async(std::launch::async, [] {
      return std::filesystem::file_size("/no/such/file");
    }).get();
  } catch (const std::system_error& error) {
    text << ' ' << (error.code() == std::errc::no_such_file_or_directory);
  }
  std::cout << std::flush;
  return std::move(text).str();
}

PyMODINIT_FUNC PyInit_standard_library() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                   "standard_library",
                                   nullptr,
                                   -1,
                                   nullptr,
                                   nullptr,
                                   nullptr,
                                   nullptr,
                                   nullptr};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "text", describe().c_str());
  return module;
}
