/* The gathers whose gradient is a row tensor: embedding_lookup, and gather on axis 0 with `sparse_grad`. */
#pragma once

/* The inputs of their backward op, whose results are the indices and the values of the table's gradient. */
enum { RKI_LOOKUP_IDS, RKI_LOOKUP_DOUT, RKI_LOOKUP_TABLE };
