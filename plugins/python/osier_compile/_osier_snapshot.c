/* Prepares the heap for a snapshot, so that a task writes to few of its pages: the host restores each one that it does.
   See `osier_runtime/snapshot.py`. */

#include <Python.h>

/* Holes in the heap that are smaller than this are filled. */
#define HOLE_BYTES (64 << 10)
/* The least that `malloc` takes up. */
#define BLOCK_BYTES 16

static int visit(PyObject *object, void *pending) {
    if (object == NULL || _Py_IsImmortal(object)) {
        return 0;
    }
    object->ob_refcnt = _Py_IMMORTAL_INITIAL_REFCNT;
    return PyList_Append(pending, object);
}

static int visit_parts(PyObject *object, PyObject *pending) {
    /* The collector has no need to visit a code object's parts, or keys that are strings. */
    if (PyCode_Check(object)) {
        PyCodeObject *code = (PyCodeObject *)object;
        return visit(code->co_consts, pending) || visit(code->co_names, pending) || visit(code->co_name, pending) ||
               visit(code->co_qualname, pending) || visit(code->co_localsplusnames, pending);
    }
    if (PyDict_Check(object)) {
        PyObject *key;
        for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, NULL);) {
            if (visit(key, pending)) {
                return -1;
            }
        }
    }
    return PyObject_IS_GC(object) ? Py_TYPE(object)->tp_traverse(object, visit, pending) : 0;
}

/* Makes the objects in a list immortal, with all that they reach. Using one then writes no reference count. */
static PyObject *immortalize(PyObject *module, PyObject *roots) {
    PyObject *pending = PyList_New(0);
    int failed = pending == NULL;
    for (Py_ssize_t index = 0; !failed && index < PyList_Size(roots); index++) {
        failed = visit(PyList_GET_ITEM(roots, index), pending);
        while (!failed && PyList_GET_SIZE(pending) > 0) {
            Py_ssize_t last = PyList_GET_SIZE(pending) - 1;
            PyObject *object = PyList_GET_ITEM(pending, last);
            Py_SET_SIZE(pending, last);
            failed = visit_parts(object, pending);
        }
    }
    Py_XDECREF(pending);
    return failed || PyErr_Occurred() ? NULL : Py_None;
}

/* Takes up the small holes that are scattered over the heap, so that a task's objects lie together.
   `malloc` uses its smallest holes first, so they are gone once it gives a long run of adjacent blocks. */
static PyObject *fill_holes(PyObject *module, PyObject *unused) {
    static char *volatile previous;
    for (size_t run = 0; run < HOLE_BYTES;) {
        char *block = malloc(1);
        if (block == NULL) {
            return PyErr_NoMemory();
        }
        run = block == previous + BLOCK_BYTES ? run + BLOCK_BYTES : 0;
        previous = block;
    }
    return Py_None;
}

static PyMethodDef methods[] = {
    {"immortalize", immortalize, METH_O, NULL},
    {"fill_holes", fill_holes, METH_NOARGS, NULL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_osier_snapshot", .m_methods = methods};

PyMODINIT_FUNC PyInit__osier_snapshot(void) {
    return PyModuleDef_Init(&definition);
}
