// A module of its own, because merely loading a variant that the CPU lacks would kill the process.
#include <Python.h>

// Last: its <cpuid.h> defines a macro that breaks <intrin.h>, which Windows' headers may include.
#include "cpu.hpp"

namespace {

PyObject* cpu_level(PyObject*, PyObject*) {
  return PyLong_FromLong(factorkit::instruction_set_level());
}

PyMethodDef methods[] = {
    {"cpu_level", cpu_level, METH_NOARGS, "0 for the baseline, 1 for x86-64-v3, 2 for x86-64-v4."},
    {nullptr, nullptr, 0, nullptr}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }
