/* Sums of the product of two factors that have whole rows, which is never stored whole. They have the bits of
 * rk_reduce, and go to a contiguous result. Nothing here is observed. */
#pragma once

#include "ops/index/picked_rows.h"

/* Sums over the product's last axes, which gives dot products (SDDMM). The products are floats, and are rounded to the
 * result's dtype.
 */
rk_status rki_dot_factors(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                          rk_tensor *result);

/* The same for integers, or for a product of 16-bit floats whose sums go to a float32 result before they are rounded.
 */
rk_status rki_dot_factors_unrounded(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                                    rk_tensor *result);

/* Sums all the elements of a product that has some, and whose dtype may be wider than its factors'. The sum is taken
 * in the result's dtype, which may be wider still. */
rk_status rki_sum_whole_product(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                                rk_tensor *result);
