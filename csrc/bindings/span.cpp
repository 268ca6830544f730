// Python's spans use its C API directly: through pybind11, the calls would cost several times more
// than the recording.
#include "csrc/profiler/span.h"

#include <pybind11/pybind11.h>

#include <vector>

#include "csrc/bindings/registry.h"

namespace py = pybind11;

namespace fatwood::bindings {
namespace {

py::bytes encoded(py::handle name) {
  if (!PyUnicode_Check(name.ptr())) {
    throw py::type_error(std::string("A name must be a str, not ") + Py_TYPE(name.ptr())->tp_name +
                         ". As a decorator, write @span(\"name\").");
  }
  return name.attr("encode")("utf-8", "backslashreplace");
}

// Calls `function` with the name in UTF-8, which a str keeps unless it has lone surrogates.
template <typename Function>
void with_text(PyObject* name, Function function) {
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(name, &size)) {
    return function(std::string_view(text, size));
  }
  PyErr_Clear();
  function(std::string_view(encoded(name)));
}

struct Entry {
  unsigned long thread;
  profiler::Token token;
};

struct Span {
  PyObject base;
  PyObject* name;
  Entry first;  // Its thread is zero while it is free.
  // One span may be entered again, or by several threads, before it is left.
  std::vector<Entry>* others;
};

template <typename Function>
PyObject* or_python_error(Function function) {
  try {
    return function();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"name", nullptr};
  PyObject* name = nullptr;
  if (!keywords && PyTuple_GET_SIZE(arguments) == 1) {
    name = PyTuple_GET_ITEM(arguments, 0);
  } else if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:span", const_cast<char**>(names),
                                          &name)) {
    return nullptr;
  }
  return or_python_error([&] {
    with_text(name, [](std::string_view) {});
    PyObject* const self = type->tp_alloc(type, 0);
    if (self) {
      reinterpret_cast<Span*>(self)->name = Py_NewRef(name);
    }
    return self;
  });
}

void destroy(PyObject* self) {
  Span& span = *reinterpret_cast<Span*>(self);
  if (span.others) {
    for (Entry& entry : *span.others) {
      profiler::end_quietly(entry.token);
    }
    delete span.others;
  }
  profiler::end_quietly(span.first.token);
  Py_DECREF(span.name);
  PyTypeObject* const type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* enter(PyObject* self, PyObject* /*unused*/) {
  return or_python_error([&] {
    Span& span = *reinterpret_cast<Span*>(self);
    Entry* entry = &span.first;
    if (entry->thread || (span.others && !span.others->empty())) {
      span.others = span.others ? span.others : new std::vector<Entry>;
      entry = &span.others->emplace_back();
    }
    entry->thread = PyThread_get_thread_ident();
    if (profiler::is_recording()) {
      with_text(span.name, [&](std::string_view text) { profiler::begin(entry->token, text); });
    }
    Py_RETURN_NONE;
  });
}

// The calling thread's latest entry, or else one of another thread's.
profiler::Token take_token(Span& span) {
  if (span.others && !span.others->empty()) {
    const unsigned long thread = PyThread_get_thread_ident();
    auto found = std::find_if(span.others->rbegin(), span.others->rend(),
                              [&](const Entry& entry) { return entry.thread == thread; });
    if (found != span.others->rend() || span.first.thread != thread) {
      found = found == span.others->rend() ? span.others->rbegin() : found;
      const profiler::Token token = found->token;
      span.others->erase(std::next(found).base());
      return token;
    }
  }
  return std::exchange(span.first, Entry{}).token;
}

PyObject* leave(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return or_python_error([&] {
    profiler::Token token = take_token(*reinterpret_cast<Span*>(self));
    // An exception that is on its way out matters more than ours.
    const bool is_unwinding = count > 0 && arguments[0] != Py_None;
    is_unwinding ? profiler::end_quietly(token) : profiler::end(token);
    Py_RETURN_NONE;
  });
}

PyObject* name_of(PyObject* self, void* /*unused*/) {
  return Py_NewRef(reinterpret_cast<Span*>(self)->name);
}

PyObject* mark(PyObject* /*module*/, PyObject* name) {
  return or_python_error([&] {
    with_text(name, &profiler::mark);
    Py_RETURN_NONE;
  });
}

PyMethodDef methods[] = {
    {"__enter__", &enter, METH_NOARGS, nullptr},
    {"__exit__", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&leave)), METH_FASTCALL,
     nullptr},
    {}};
PyGetSetDef attributes[] = {{"name", &name_of, nullptr, nullptr, nullptr}, {}};
PyType_Slot type_slots[] = {{Py_tp_new, reinterpret_cast<void*>(&create)},
                            {Py_tp_dealloc, reinterpret_cast<void*>(&destroy)},
                            {Py_tp_methods, methods},
                            {Py_tp_getset, attributes},
                            {}};
PyType_Spec spec = {"fatwood._C.Span", sizeof(Span), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                    type_slots};
PyMethodDef functions[] = {
    {"mark", &mark, METH_O, "mark(name, /)\n--\n\nRecords an instant, if a profile is running."},
    {}};

const Registration registration([](py::module_& m) {
  const auto type = py::reinterpret_steal<py::object>(PyType_FromSpec(&spec));
  if (!type || PyModule_AddFunctions(m.ptr(), functions) != 0) {
    throw py::error_already_set();
  }
  m.attr("Span") = type;
});

}  // namespace
}  // namespace fatwood::bindings
