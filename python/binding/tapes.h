/* The class Tape, which records ops and runs their backward pass. */
#ifndef ROWKIT_BINDING_TAPES_H
#define ROWKIT_BINDING_TAPES_H

#include <Python.h>

extern PyType_Spec rkpy_tape_spec;

#endif
