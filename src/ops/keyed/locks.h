/* The locks of keyed tables, and how a writer takes those of several. */
#pragma once

#include "core/shared_lock.h"
#include "core/status.h"

typedef struct rki_table_locks {
    rki_shared_lock access; /* A reader holds it. So does a writer, except while it pauses. */
    rki_shared_lock turn;   /* A writer holds it throughout, so that no other can spoil what it has planned. */
    rk_device device;       /* the table's */
} rki_table_locks;

typedef struct rki_written_tables {
    rki_table_locks **items;
    int count;
    const struct rki_written_tables *paused_before; /* while it pauses: the thread's previous pause, or NULL */
} rki_written_tables;

/* Puts the tables in the order in which every thread locks them, so that no two can wait for each other. That is by
 * device first, as the steps of several devices are nested. False if a table is listed twice. */
bool rki_sort_tables(const rki_written_tables *tables);

/* Locks sorted tables. It fails, and locks none, if this thread has paused its write to one of them. */
rk_status rki_lock_tables(const rki_written_tables *tables);
void rki_unlock_tables(const rki_written_tables *tables);

/* The same for one table. */
rk_status rki_lock_table(rki_table_locks *table);
void rki_unlock_table(rki_table_locks *table);

/* Between these two, the writer may run a program's code, and any thread may read the tables or fork. */
void rki_pause_writing(rki_written_tables *tables);
void rki_resume_writing(const rki_written_tables *tables);
