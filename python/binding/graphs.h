/* The class Graph, which records ops and replays them. */
#ifndef ROWKIT_BINDING_GRAPHS_H
#define ROWKIT_BINDING_GRAPHS_H

#include <Python.h>

extern PyType_Spec rkpy_graph_spec;

#endif
