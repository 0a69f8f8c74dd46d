/* A span lets one kernel read the rows of several tables where they are. It is a read-only tensor over all the
 * addresses from the lowest of those tables to the highest, whose rows overlap so closely that each row of each table
 * is one of them. Only those rows may be read, so a span always goes with labels, and never reaches the program. */
#pragma once

#include "ops/index/picked_rows.h"

/* Gives all the parts one source, and labels in it. They have one dtype and one shape of row. If they share a source
 * already, they stay as they are. Otherwise quantised rows are decoded, and a span that would be too large for a
 * tensor is not made. */
void rki_span_sources(rki_scope *scope, rki_scaled_rows *parts, int count);

/* The same elements without skips, from a span over the factor's source, which is no decoded view, and a row of zeros.
 */
rki_factor rki_span_skips(rki_scope *scope, rki_factor factor);
