/* The optimizers' formulas, in the one order of operations that every instruction set and device follows.
 *
 * The including file first defines what a lane is: the type `vec`, which holds numbers of `type`; vec_add,
 * vec_subtract, vec_multiply, vec_divide, vec_sqrt, vec_maximum, vec_less, vec_select and vec_constant; and vec_power,
 * from the functions in core/power_math.h. */
#pragma once

/* Some of a parameter's elements, and their states. */
typedef struct update_lanes {
    vec weight, states[RKI_MAX_STATES];
} update_lanes;

RKI_INLINE vec scaled(double factor, vec x, rk_dtype type) {
    return vec_multiply(vec_constant(factor, type), x, type);
}

RKI_INLINE vec decayed_gradient(const rki_update *update, vec weight, vec grad, rk_dtype type) {
    return update->decay == 0 ? grad : vec_add(grad, scaled(update->decay, weight, type), type);
}

RKI_INLINE vec moved_moment(const rki_update *update, vec moment, vec grad, rk_dtype type) {
    return vec_add(scaled(update->keeps[0], moment, type), scaled(update->gains[0], grad, type), type);
}

/* Soft thresholding: moves x towards zero by `by`, and stops at zero. */
RKI_INLINE vec shrunk(vec x, vec by, rk_dtype type) {
    const vec zero = vec_constant(0, type), below = vec_add(x, by, type), above = vec_subtract(x, by, type);
    return vec_select(vec_less(below, zero, type), below, vec_maximum(zero, above, type));
}

/* x / size, where size includes eps. If eps is too small to count, an element whose squares have all been zero has
 * nothing to be divided by, and stays where it is. The limits are the least normal numbers. */
RKI_INLINE vec normalized(const rki_update *update, vec x, vec size, rk_dtype type) {
    const double least = type == RK_FLOAT32 ? 0x1p-126 : 0x1p-1022;
    const vec quotient = vec_divide(x, size, type);
    if (update->eps >= least)
        return quotient;
    return vec_select(vec_less(size, vec_constant(least, type), type), vec_constant(0, type), quotient);
}

/* `x`, or zero where `test` is plus infinity. */
RKI_INLINE vec unless_infinite(vec test, vec x, rk_dtype type) {
    const double largest = type == RK_FLOAT32 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
    return vec_select(vec_less(vec_constant(largest, type), test, type), vec_constant(0, type), x);
}

RKI_INLINE vec sgd_change(const rki_update *update, update_lanes *own, vec grad, rk_dtype type) {
    if (!update->states[0].data)
        return scaled(update->lr, grad, type);
    const vec buffer = own->states[0] = moved_moment(update, own->states[0], grad, type);
    return scaled(update->lr,
                  update->is_nesterov ? vec_add(grad, scaled(update->keeps[0], buffer, type), type) : buffer, type);
}

/* If the rule is row-wise, the kernel has already added the row's squares to the accumulator. */
RKI_INLINE vec adagrad_change(const rki_update *update, update_lanes *own, vec grad, rk_dtype type) {
    if (!update->is_rowwise)
        own->states[0] = vec_add(own->states[0], vec_multiply(grad, grad, type), type);
    const vec size = vec_add(vec_sqrt(own->states[0], type), vec_constant(update->eps, type), type);
    return normalized(update, scaled(update->lr, grad, type), size, type);
}

/* AMSGrad is Adam with the largest second moment so far in place of the latest. */
RKI_INLINE vec adam_change(const rki_update *update, bool is_amsgrad, update_lanes *own, vec grad, rk_dtype type) {
    const vec first = own->states[0] = moved_moment(update, own->states[0], grad, type);
    const vec square = vec_multiply(scaled(update->gains[1], grad, type), grad, type);
    vec second = own->states[1] = vec_add(scaled(update->keeps[1], own->states[1], type), square, type);
    if (is_amsgrad)
        second = own->states[2] = vec_maximum(own->states[2], second, type);
    const vec root = vec_divide(vec_sqrt(second, type), vec_constant(update->root, type), type);
    const vec direction = update->is_nesterov ? moved_moment(update, first, grad, type) : first;
    return normalized(update, scaled(update->lr, direction, type), vec_add(root, vec_constant(update->eps, type), type),
                      type);
}

RKI_INLINE vec ftrl_power(vec x, double power, rk_dtype type) {
    return power == 0.5 ? vec_sqrt(x, type)
           : power == 0 ? vec_constant(1, type)
           : power == 1 ? x
                        : vec_power(x, power, type);
}

RKI_INLINE vec ftrl_weight(const rki_update *update, update_lanes *own, vec grad, rk_dtype type) {
    const vec lr = vec_constant(update->lr, type), zero = vec_constant(0, type);
    const vec before = ftrl_power(own->states[0], update->power, type);
    own->states[0] = vec_add(own->states[0], vec_multiply(grad, grad, type), type);
    const vec after = ftrl_power(own->states[0], update->power, type);
    vec growth = vec_subtract(after, before, type);
    /* A high power overflows where the accumulator does not. */
    if (update->power > 1)
        growth = unless_infinite(before, growth, type);
    const vec pull = vec_multiply(vec_divide(growth, lr, type), own->weight, type);
    const vec linear = own->states[1] = vec_subtract(vec_add(own->states[1], grad, type), pull, type);
    const vec excess = shrunk(vec_subtract(zero, linear, type), vec_constant(update->l1, type), type);
    const vec size = vec_add(vec_divide(after, lr, type), vec_constant(2 * update->l2, type), type);
    /* Where the size is zero, so is the weight, unless it is NaN. */
    return vec_select(vec_less(zero, size, type), vec_divide(excess, size, type), vec_subtract(excess, excess, type));
}

RKI_INLINE vec proximal_weight(const rki_update *update, update_lanes *own, vec grad, rk_dtype type) {
    const vec one = vec_constant(1, type);
    if (!update->keeps_accumulator)
        own->states[0] = vec_add(own->states[0], vec_multiply(grad, grad, type), type);
    /* An element whose accumulator is zero has no rate yet, and stays where it is. */
    const vec inverse = vec_divide(one, vec_sqrt(own->states[0], type), type);
    vec rate = scaled(update->lr, unless_infinite(inverse, inverse, type), type);
    if (update->lr > 1)
        rate = unless_infinite(rate, rate, type);
    vec weight = vec_subtract(own->weight, vec_multiply(grad, rate, type), type);
    if (update->l1 != 0)
        weight = shrunk(weight, scaled(update->l1, rate, type), type);
    return update->l2 == 0 ? weight : vec_divide(weight, vec_add(one, scaled(update->l2, rate, type), type), type);
}

/* `rule` equals update->rule. It is passed separately so that a kernel can make it a compile-time constant. */
RKI_INLINE void apply_rule(const rki_update *update, rk_optimizer rule, update_lanes *own, vec grad, rk_dtype type) {
    grad = decayed_gradient(update, own->weight, grad, type);
    if (update->shrink != 1)
        own->weight = scaled(update->shrink, own->weight, type);
    switch (rule) {
    case RK_SGD: own->weight = vec_subtract(own->weight, sgd_change(update, own, grad, type), type); break;
    case RK_ADAGRAD: own->weight = vec_subtract(own->weight, adagrad_change(update, own, grad, type), type); break;
    case RK_ADAM: own->weight = vec_subtract(own->weight, adam_change(update, false, own, grad, type), type); break;
    case RK_AMSGRAD: own->weight = vec_subtract(own->weight, adam_change(update, true, own, grad, type), type); break;
    case RK_FTRL: own->weight = ftrl_weight(update, own, grad, type); break;
    case RK_PROXIMAL_ADAGRAD: own->weight = proximal_weight(update, own, grad, type); break;
    }
}
