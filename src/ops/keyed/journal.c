#include "ops/keyed/journal.h"

#include "core/number.h"
#include "core/status.h"

#include <string.h>

#define WORD_BITS 64

rk_status rki_start_journal(rki_journal *journal, const uint64_t *used, int64_t end) {
    const int64_t bytes = rki_ceil_div(end, WORD_BITS) * (int64_t)sizeof *used;
    RKI_TRY(rki_make_room(&journal->kept, bytes));
    RKI_TRY(rki_make_room(&journal->unwritten, bytes));
    if (bytes > 0) {
        memcpy(journal->kept.data, used, (size_t)bytes);
        memcpy(journal->unwritten.data, used, (size_t)bytes);
    }
    journal->end = end;
    return RK_OK;
}

void rki_free_journal(rki_journal *journal) {
    rki_free_growing(&journal->kept);
    rki_free_growing(&journal->unwritten);
    rki_free_growing(&journal->gone);
}

/* Gives whether the bit was set. */
static bool clear_bit(const rki_growing *bits, int64_t slot) {
    uint64_t *word = (uint64_t *)bits->data + slot / WORD_BITS;
    const uint64_t bit = UINT64_C(1) << slot % WORD_BITS, old = *word;
    *word = old & ~bit;
    return old & bit;
}

void rki_note_written(rki_journal *journals, const int64_t *slots, int64_t count) {
    for (const rki_journal *journal = journals; journal; journal = journal->next)
        for (int64_t i = 0; i < count; i++)
            if (slots[i] < journal->end)
                clear_bit(&journal->unwritten, slots[i]);
}

static void add_gone_key(rki_journal *journal, int64_t key) {
    if (rki_make_room(&journal->gone, (journal->num_gone + 1) * (int64_t)sizeof key) == RK_OK)
        ((int64_t *)journal->gone.data)[journal->num_gone++] = key;
    else
        journal->is_lost = true;
}

void rki_note_freed(rki_journal *journals, const int64_t *keys_by_slot, const int64_t *slots, int64_t count) {
    rki_note_written(journals, slots, count);
    for (rki_journal *journal = journals; journal; journal = journal->next)
        for (int64_t i = 0; i < count && !journal->is_lost; i++)
            if (slots[i] < journal->end && clear_bit(&journal->kept, slots[i]))
                add_gone_key(journal, keys_by_slot[slots[i]]);
}

void rki_lose_journals(rki_journal *journals) {
    for (rki_journal *journal = journals; journal; journal = journal->next)
        journal->is_lost = true;
}

int64_t rki_list_changed_slots(const rki_journal *journal, const uint64_t *used, int64_t end, int64_t *slots) {
    const uint64_t *unwritten = (const uint64_t *)journal->unwritten.data;
    int64_t count = 0;
    for (int64_t first = 0; first < end; first += WORD_BITS) {
        const int64_t word = first / WORD_BITS;
        for (uint64_t bits = used[word] & ~(first < journal->end ? unwritten[word] : 0); bits; bits &= bits - 1) {
            if (slots)
                slots[count] = first + __builtin_ctzll(bits);
            count++;
        }
    }
    return count;
}
