// The entry point of every extension. It imports torch, whose casters crash until it has been
// imported, and then calls the module's own init function, which the compile step has renamed.
// Sources that only register operators have none, and get an empty module.

#include <Python.h>

#define FATWOOD_TEXT_(name) #name
#define FATWOOD_TEXT(name) FATWOOD_TEXT_(name)
#define FATWOOD_ENTRY_(name) PyInit_##name
#define FATWOOD_ENTRY(name) FATWOOD_ENTRY_(name)

__attribute__((weak, visibility("hidden"))) PyObject* fatwood_module_init(void) {
  static PyModuleDef empty = {PyModuleDef_HEAD_INIT, .m_name = FATWOOD_TEXT(FATWOOD_MODULE)};
  return PyModuleDef_Init(&empty);
}

// Weak, so that an init function in a static dependency takes its place.
__attribute__((weak)) PyMODINIT_FUNC FATWOOD_ENTRY(FATWOOD_MODULE)(void) {
  PyObject* torch = PyImport_ImportModule("torch");
  if (torch == NULL) {
    return NULL;
  }
  Py_DECREF(torch);
  return fatwood_module_init();
}
