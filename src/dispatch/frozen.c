#include "dispatch/frozen.h"

#include "dispatch/bundle.h"
#include "dispatch/checks.h"
#include "os/os.h"

#include <string.h>

/* Guards the entries of every memo. It is never held while anything is computed or released. */
static rki_lock lock = RKI_LOCK_INIT;

__attribute__((constructor)) static void prepare_for_forks(void) {
    rki_os_hold_across_fork(&lock);
}

rk_tensor *rki_freeze(rki_scope *scope, rk_tensor *tensor, bool outlives_op) {
    /* After a bad id a GPU's kernels write nothing, so only a wait shows that the tensor is fit for later calls. */
    if (tensor && outlives_op && rki_is_gpu(tensor->backend) && tensor->size > 0)
        RKI_STEP(scope, rki_download(tensor->backend, &(char){0}, tensor->data, 1));
    rki_memo *memo = tensor && !scope->status ? rki_take_piece(sizeof *memo) : NULL;
    if (!memo) {
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
        return NULL;
    }
    *memo = (rki_memo){.size = tensor->size, .outlives_op = outlives_op};
    tensor->storage->memo = memo;
    tensor->read_only = true;
    return tensor;
}

rk_tensor *rki_recall(rki_scope *scope, const rk_tensor *tensor, rki_memo_key key) {
    if (scope->status || !rki_is_frozen(tensor))
        return NULL;
    const rki_memo *memo = tensor->storage->memo;
    rk_tensor *found = NULL;
    rki_os_lock(&lock);
    for (int i = 0; i < RKI_MEMO_ENTRIES && !found; i++)
        if (memcmp(&memo->keys[i], &key, sizeof key) == 0)
            found = rk_tensor_retain(memo->results[i]);
    rki_os_unlock(&lock);
    /* Each op's result must be a handle of its own, since graphs and tapes tell tensors apart by their handles. */
    rk_tensor *alias = found ? RKI_DO(scope, rki_tensor_alias, found) : NULL;
    rk_tensor_release(found);
    return alias;
}

rk_tensor *rki_remember(rki_scope *scope, const rk_tensor *tensor, rki_memo_key key, rk_tensor *result) {
    if (scope->status || !rki_is_frozen(tensor))
        return scope->status ? NULL : result;
    rki_memo *memo = tensor->storage->memo;
    /* Whoever recalls it may be at an earlier stage of a bundle. */
    RKI_STEP(scope, rki_flush_bundle());
    if (!rki_freeze(scope, result, memo->outlives_op))
        return NULL;
    rki_os_lock(&lock);
    rk_tensor *oldest = memo->results[memo->next];
    memo->keys[memo->next] = key;
    memo->results[memo->next] = rk_tensor_retain(result);
    memo->next = (memo->next + 1) % RKI_MEMO_ENTRIES;
    rki_os_unlock(&lock);
    rk_tensor_release(oldest);
    return result;
}
