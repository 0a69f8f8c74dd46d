/* The functions of rowkit/grad.h and rowkit/optim.h. */
#include "author.h"

#define MAX_PARAMS 2

enum { PARAMS = 0, GRADS = 2, STATES = 4, LR = 10, STEP, SEED, WEIGHT_DECAY, FIRST_OWN, SECOND_OWN };
enum { COUNT, RULE, BOUNDS, IS_DECOUPLED, HAS_VARIANT };
enum { UPDATE, CLIP, VALUE_AND_GRAD, BEGIN, BACKWARD };

/* ---- Updates ---- */

static int perhaps_constant(author *a, double value) {
    return choose(a, 2) ? new_constant(a, choose_float(a), value) : NONE;
}

static void choose_states(author *a, call *c) {
    const int64_t rule = c->numbers[RULE];
    const int num_states = rule == RK_AMSGRAD                   ? 3
                           : rule == RK_ADAM || rule == RK_FTRL ? 2
                                                                : rule != RK_SGD || choose(a, 2);
    for (int i = 0; i < num_states * MAX_PARAMS; i++) {
        if (i % MAX_PARAMS >= c->numbers[COUNT])
            continue;
        const rk_tensor *param = tensor_in(a, c->in[PARAMS + i % MAX_PARAMS]);
        const bool is_rowwise = rule == RK_ADAGRAD && c->numbers[HAS_VARIANT];
        if (rk_tensor_is_keyed(param)) {
            c->in[STATES + i] = fitting_state(a, c->in[PARAMS + i % MAX_PARAMS], is_rowwise);
            continue;
        }
        const extent e = joined((extent){0}, param->shape, 0, is_rowwise ? param->ndim > 0 : param->ndim);
        c->in[STATES + i] =
            fitting_numbers(a, c->numbers[IS_DECOUPLED] ? param->dtype : rki_accumulator(param->dtype), e);
    }
    if (num_states) {
        c->in[FIRST_OWN] = perhaps_constant(a, 0.5);
        c->in[SECOND_OWN] = rule == RK_ADAGRAD ? NONE : perhaps_constant(a, 0.25);
    }
}

static void choose_update_options(author *a, call *c) {
    c->numbers[RULE] = choose_option(a, RK_AMSGRAD + 1);
    c->numbers[BOUNDS] = choose_option(a, RK_BOUNDS_CLIP + 1);
    c->numbers[IS_DECOUPLED] = choose(a, 4) == 3;
    c->numbers[HAS_VARIANT] = choose(a, 2);
    choose_states(a, c);
    c->in[LR] = new_constant(a, choose_float(a), 0.125);
    c->in[STEP] = choose(a, 4) < 3 ? new_constant(a, RK_INT64, (double)usually(a, choose(a, 3))) : NONE;
    c->in[SEED] = c->in[STEP] && choose(a, 2) ? new_constant(a, RK_INT64, 7) : NONE;
    c->in[WEIGHT_DECAY] = perhaps_constant(a, 0.01);
}

static void choose_update(author *a, call *c) {
    c->numbers[COUNT] = 1 + choose(a, MAX_PARAMS);
    for (int i = 0; i < c->numbers[COUNT]; i++) {
        const rk_tensor *grad = tensor_in(a, c->in[GRADS + i] = any_tensor(a));
        c->in[PARAMS + i] = fitting_numbers(a, grad->dtype, extent_in(a, c->in[GRADS + i]));
        c->in[GRADS + i] = rarely(a) ? NONE : c->in[GRADS + i];
    }
    choose_update_options(a, c);
}

static rk_status run_update(arguments *x) {
    const int64_t *n = x->numbers;
    rk_tensor **in = x->in, *first = in[FIRST_OWN], *second = in[SECOND_OWN];
    rk_update_options o = {.step = in[STEP], in[SEED], in[WEIGHT_DECAY], .bounds = n[BOUNDS]};
    o.decoupled_weight_decay = n[IS_DECOUPLED];
    for (ptrdiff_t i = 0; i < 2; i++)
        o.states[i] = in[STATES + i * MAX_PARAMS] ? &in[STATES + i * MAX_PARAMS] : NULL;
    rk_tensor **third = &in[STATES + 2 * MAX_PARAMS], *const * more_states[] = {*third ? third : NULL, NULL};
    o.more_states = more_states;
    switch (n[RULE]) {
    case RK_SGD: o.momentum = first, o.dampening = second, o.nesterov = first && n[HAS_VARIANT]; break;
    case RK_ADAGRAD: o.eps = first, o.rowwise = n[HAS_VARIANT]; break;
    case RK_AMSGRAD:
    case RK_ADAM: o.beta1 = first, o.beta2 = second, o.nesterov = n[HAS_VARIANT]; break;
    case RK_FTRL: o.l1 = first, o.l2 = second; break;
    default: o.l1 = first, o.l2 = second, o.keep_accumulator = n[HAS_VARIANT];
    }
    return rk_update(n[RULE], in + PARAMS, in + GRADS, (int)n[COUNT], in[LR], &o);
}

static void choose_clip(author *a, call *c) {
    c->numbers[COUNT] = 1 + choose(a, MAX_PARAMS);
    for (int i = 0; i < c->numbers[COUNT]; i++)
        c->in[i] = any_tensor(a);
    c->in[MAX_PARAMS] = new_constant(a, RK_FLOAT32, 1.5);
}

static rk_status run_clip(arguments *x) {
    return rk_clip_by_global_norm(x->in, (int)x->numbers[COUNT], x->in[MAX_PARAMS], x->results,
                                  &x->results[MAX_PARAMS]);
}

/* ---- Gradients ---- */

static void choose_one(author *a, call *c) {
    c->in[0] = any_tensor(a);
}

static rk_status mean_of(void *x, rk_tensor **loss) {
    return rk_reduce(RK_REDUCE_MEAN, x, NULL, loss);
}

static rk_status run_value_and_grad(arguments *x) {
    return rk_value_and_grad(mean_of, x->in[0], x->in, 1, &x->results[0], &x->results[1]);
}

static rk_status run_begin(arguments *x) {
    return rk_tape_begin(x->in, (int)x->numbers[COUNT], x->tape);
}

static rk_status run_backward(arguments *x) {
    rk_status status = rk_tape_end(*x->tape, x->in, 1);
    if (status == RK_OK)
        status = rk_tape_backward(*x->tape, x->in[1] ? &x->in[1] : NULL, x->results);
    rk_tape_free(*x->tape);
    *x->tape = NULL;
    return status;
}

static call *write_backward(author *a, int tape) {
    const rk_tensor *output = tensor_in(a, a->latest);
    const rk_tensor *values = rki_is_rows(output) ? output->parts[RKI_VALUES] : output;
    call c = {&training_functions[BACKWARD], {a->latest}, .tape = tape};
    if (values->size != 1 || choose(a, 2))
        c.in[1] = fitting_numbers(a, values->dtype, joined((extent){0}, values->shape, 0, values->ndim));
    return write_call(a, c);
}

static void write_step(author *a, const call *begin, const call *backward) {
    call clip = {&training_functions[CLIP], .numbers[COUNT] = begin->numbers[COUNT]};
    call update = {&training_functions[UPDATE], .numbers[COUNT] = begin->numbers[COUNT]};
    const int *grads = backward->results;
    if (choose(a, 4) == 3) {
        for (int i = 0; i < MAX_PARAMS; i++)
            clip.in[i] = grads[i];
        clip.in[MAX_PARAMS] = new_constant(a, RK_FLOAT32, 1.5);
        grads = write_call(a, clip)->results;
    }
    for (int i = 0; i < begin->numbers[COUNT]; i++) {
        update.in[PARAMS + i] = begin->in[i];
        update.in[GRADS + i] = grads[i];
    }
    choose_update_options(a, &update);
    write_call(a, update);
}

static int choose_variable(author *a) {
    const int kind = choose(a, 8);
    if (a->focus ? is_keyed_function(a->focus) : kind == 2) {
        const rk_dtype dtype = choose_float(a);
        return new_keyed_table(a, dtype, choose_length(a));
    }
    return kind % 2 ? any_tensor(a) : new_numbers(a, choose_float(a), choose_extent(a, 2, 2));
}

void write_gradient(author *a) {
    call c = {&training_functions[BEGIN], .numbers[COUNT] = 1 + choose(a, MAX_PARAMS), .tape = a->script->num_calls};
    for (int i = 0; i < c.numbers[COUNT]; i++)
        c.in[i] = choose_variable(a);
    call *begin = write_call(a, c);
    if (begin->is_left_out)
        return;
    a->depth++;
    for (int i = 0; i < c.numbers[COUNT]; i++) {
        a->latest = c.in[i];
        for (int more = choose(a, 4); more >= 0; more--)
            write_any_call(a);
    }
    a->depth--;
    const call *backward = write_backward(a, c.tape);
    begin->is_left_out = backward->is_left_out;
    if (!backward->is_left_out && choose(a, 4) < 3)
        write_step(a, begin, backward);
}

const function training_functions[] = {
    [UPDATE] = {"update", choose_update, run_update, WRITES_INPUTS},
    [CLIP] = {"clip_by_global_norm", choose_clip, run_clip},
    [VALUE_AND_GRAD] = {"value_and_grad", choose_one, run_value_and_grad},
    [BEGIN] = {"tape_begin", NULL, run_begin},
    [BACKWARD] = {"tape_backward", NULL, run_backward},
    {NULL},
};
