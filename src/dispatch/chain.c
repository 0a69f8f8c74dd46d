#include "dispatch/chain.h"

#include "core/mapping.h"
#include "dispatch/operands.h"

static int input_for(const rki_chained_call *calls, const rk_tensor *tensor, int ndim, rki_chain_job *job) {
    for (int link = 0; link < job->num_links; link++)
        if (calls[link].meta == tensor)
            return ~link;
    rki_operand *operand = &job->operands[job->num_operands];
    *operand = (rki_operand){tensor->data, tensor->dtype};
    rki_broadcast_strides(tensor, ndim, operand->strides);
    return job->num_operands++;
}

static void add_links(const rki_chained_call *calls, int count, rki_chain_job *job) {
    const rk_tensor *whole = calls[count - 1].meta;
    job->compute = calls->linking.compute;
    job->num_operands = 0;
    for (job->num_links = 0; job->num_links < count; job->num_links++) {
        const rki_chained_call *call = &calls[job->num_links];
        rki_link *link = &job->links[job->num_links];
        *link = (rki_link){call->linking.op, call->linking.exponent, call->num_inputs};
        for (int i = 0; i < call->num_inputs; i++)
            link->inputs[i] = input_for(calls, call->inputs[i], whole->ndim, job);
    }
    job->ndim = rki_merge_axes(whole, job->operands, job->num_operands, job->shape);
}

static bool has_mapped_input(const rki_chained_call *calls, int count) {
    for (int link = 0; link < count; link++)
        for (int i = 0; i < calls[link].num_inputs; i++)
            if (rki_is_mapped(calls[link].inputs[i]))
                return true;
    return false;
}

rk_status rki_try_chain(const rki_chained_call *calls, int count, rk_tensor **result) {
    const rki_chained_call *last = &calls[count - 1];
    const int num_links = count - last->linking.sums;
    const int64_t size = calls[num_links - 1].meta->size;
    *result = NULL;
    /* A result that is broadcast would be computed many times over. */
    for (int i = 0; i < num_links; i++)
        if (calls[i].meta->size != size || size == 0)
            return RK_OK;
    /* rki_apply checks that a mapped file has not changed, so such calls are left to run one by one. */
    if (rki_has_mappings() && has_mapped_input(calls, count))
        return RK_OK;
    rki_chain_job job;
    add_links(calls, num_links, &job);
    const rki_spec spec = rki_spec_of(last->meta);
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *made = RKI_DO(&scope, rki_tensor_new, "chain", &spec);
    job.sum_length = last->linking.sums ? size / last->meta->size : 0;
    job.out = rki_data(made);
    RKI_STEP(&scope, spec.backend->chain(&job));
    if (last->linking.averages) {
        rk_tensor *operands[] = {made, RKI_DO(&scope, rk_scalar_int, job.sum_length, job.compute)};
        RKI_STEP(&scope, rki_map_into(made, RKI_MAP_DIVIDE, job.compute, 0, operands, 2));
    }
    return rki_scope_return(&scope, made, result);
}
