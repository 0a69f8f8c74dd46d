/* The ops that a bag's gradients are made of. */
#pragma once

#include "ops/index/bag.h"

/* All but rki_bag_divide_op begin with the bag's own inputs, so that they cut the ids into the same bags. */
enum { RKI_BAG_DOUT = RKI_NUM_BAG_INPUTS, RKI_BAG_ARGMAX };

/* Gives the bag that each id is in. */
extern const rki_op rki_bag_labels_op;

/* Gives each bag's divisor, and then those labels. */
extern const rki_op rki_bag_divisors_op;

/* These divide the bags' gradient: by given divisors, or by those that the bags' lengths give. The second takes the
 * labels in place of an argmax. */
extern const rki_op rki_bag_divide_op, rki_bag_divide_by_length_op;

/* Gives the position of the id that gave each maximum. */
extern const rki_op rki_bag_argmax_op;

/* These give each id's share of a max bag's gradient: from the argmax, or from the table. */
extern const rki_op rki_bag_max_shares_op, rki_bag_searched_shares_op;
