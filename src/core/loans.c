#include "core/loans.h"

#include "core/pieces.h"
#include "core/status.h"
#include "rowkit/embed.h"

static _Thread_local const rk_allocator *allocator;

const rk_allocator *rk_swap_allocator(const rk_allocator *next) {
    const rk_allocator *previous = allocator;
    allocator = next;
    return previous;
}

bool rki_has_allocator(rk_device device) {
    return allocator && allocator->device == device;
}

bool rki_reclaim(rk_device device) {
    if (!rki_has_allocator(device))
        return false;
    allocator->reclaim(allocator->context);
    return true;
}

static void end_loan(void *context) {
    const rki_loan loan = *(rki_loan *)context;
    rki_return_piece(context);
    loan.release(loan.owner);
}

rk_status rki_begin_loan(const rki_backend *backend, void (*release)(void *owner), void *owner, rki_loan **result) {
    uint64_t turn = 0;
    if (backend->queue)
        RKI_TRY(backend->queue->take_turn(&turn));
    *result = rki_take_piece(sizeof **result);
    if (!*result)
        return RKI_OUT_OF_MEMORY();
    **result = (rki_loan){.end = end_loan, .release = release, .owner = owner, .turn = turn};
    return RK_OK;
}

static rk_status take_on_loan(const rki_backend *backend, size_t bytes, rki_block *block) {
    const size_t asked = bytes ? bytes : 1;
    const char *reason = "";
    void *owner, *data = allocator->allocate(allocator->context, asked, &owner, &reason);
    if (!data && backend->queue) {
        /* This also ends the loans that queued work was holding. */
        backend->queue->empty_cache();
        data = allocator->allocate(allocator->context, asked, &owner, &reason);
    }
    if (!data)
        return RKI_FAIL(RK_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes: %s", bytes, reason);
    rki_loan *loan = NULL;
    const rk_status status =
        (uintptr_t)data % RKI_ALIGNMENT == 0
            ? rki_begin_loan(backend, allocator->release, owner, &loan)
            : RKI_FAIL(RK_ERROR_VALUE, "the allocator gave memory that is not aligned to %d bytes", RKI_ALIGNMENT);
    if (status == RK_OK)
        *block = (rki_block){.data = data, .capacity = bytes, .loan = loan};
    else
        allocator->release(owner);
    return status;
}

rk_status rki_allocate(const rki_backend *backend, size_t bytes, rki_block *block) {
    return rki_has_allocator(backend->device) ? take_on_loan(backend, bytes, block) : backend->allocate(bytes, block);
}

void rki_release(const rki_backend *backend, const rki_block *block) {
    if (block->loan && !backend->queue)
        end_loan(block->loan);
    else
        backend->release(block);
}
