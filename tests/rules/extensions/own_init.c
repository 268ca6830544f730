#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "own_init", .m_size = -1};

PyMODINIT_FUNC PyInit_own_init(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntConstant(module, "limited_api", Py_LIMITED_API) < 0) {
    Py_CLEAR(module);
  }
  return module;
}
