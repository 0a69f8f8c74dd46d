/* The values of the tuning table, core/tuning.inc. Read a value once, outside the loop that uses it. */
#pragma once

#include <stdint.h>

/* The longest prefetch distance, in rows, that the kernels' stack arrays have room for. */
#define RKI_MAX_AHEAD 64
#define RKI_NUM_PROCESSOR_KINDS 3

typedef struct rki_tuning_values {
#define TUNE(name, ...) int64_t name;
#include "core/tuning.inc"
#undef TUNE
} rki_tuning_values;

/* The values in force. They start as those of this machine's kind of processor, with its caches' sizes. */
extern rki_tuning_values rki_tuning;

/* Puts one of the table's columns in force. */
void rki_tune_for(int kind);
