#include "ops/keyed/locks.h"

#include <stdlib.h>

static _Thread_local const rki_written_tables *latest_pause;

static int compare_tables(const void *a, const void *b) {
    const rki_table_locks *first = *(rki_table_locks *const *)a, *second = *(rki_table_locks *const *)b;
    if (first->device != second->device)
        return first->device < second->device ? -1 : 1;
    return ((uintptr_t)first > (uintptr_t)second) - ((uintptr_t)first < (uintptr_t)second);
}

bool rki_sort_tables(const rki_written_tables *tables) {
    qsort((void *)tables->items, (size_t)tables->count, sizeof(rki_table_locks *), compare_tables);
    for (int i = 1; i < tables->count; i++)
        if (tables->items[i] == tables->items[i - 1])
            return false;
    return true;
}

static bool is_paused_here(const rki_table_locks *table) {
    for (const rki_written_tables *pause = latest_pause; pause; pause = pause->paused_before)
        for (int i = 0; i < pause->count; i++)
            if (pause->items[i] == table)
                return true;
    return false;
}

static void keep_readers_out(const rki_written_tables *tables) {
    for (int i = 0; i < tables->count; i++)
        rki_lock_for_writing(&tables->items[i]->access);
}

static void let_readers_in(const rki_written_tables *tables) {
    for (int i = 0; i < tables->count; i++)
        rki_unlock_shared(&tables->items[i]->access);
}

/* A turn may take long to come, so all are taken before any reader or fork is kept waiting. */
rk_status rki_lock_tables(const rki_written_tables *tables) {
    for (int i = 0; i < tables->count; i++)
        if (is_paused_here(tables->items[i]))
            return RKI_FAIL(RK_ERROR_STATE, "a keyed table cannot be written in the middle of its own step");
    for (int i = 0; i < tables->count; i++)
        rki_lock_for_writing(&tables->items[i]->turn);
    keep_readers_out(tables);
    return RK_OK;
}

void rki_unlock_tables(const rki_written_tables *tables) {
    let_readers_in(tables);
    for (int i = 0; i < tables->count; i++)
        rki_unlock_shared(&tables->items[i]->turn);
}

rk_status rki_lock_table(rki_table_locks *table) {
    return rki_lock_tables(&(rki_written_tables){.items = &table, .count = 1});
}

void rki_unlock_table(rki_table_locks *table) {
    rki_unlock_tables(&(rki_written_tables){.items = &table, .count = 1});
}

void rki_pause_writing(rki_written_tables *tables) {
    tables->paused_before = latest_pause;
    latest_pause = tables;
    let_readers_in(tables);
}

void rki_resume_writing(const rki_written_tables *tables) {
    keep_readers_out(tables);
    latest_pause = tables->paused_before;
}
