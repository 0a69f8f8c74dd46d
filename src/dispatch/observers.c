#include "dispatch/observers.h"

#include "rowkit/graph.h"

_Thread_local rki_observer *rki_observers;

void rki_attach(rki_observer *observer) {
    observer->next = rki_observers;
    rki_observers = observer;
}

bool rki_detach(rki_observer *observer) {
    for (rki_observer **link = &rki_observers; *link; link = &(*link)->next) {
        if (*link == observer) {
            *link = observer->next;
            return true;
        }
    }
    return false;
}

bool rk_is_recording(void) {
    return rki_observers != NULL;
}

uint64_t rki_recording_graph(void) {
    const rki_observer *observer = rki_observers;
    while (observer && !observer->graph_id)
        observer = observer->next;
    return observer ? observer->graph_id : 0;
}

void rki_notify(rki_event event, const rk_tensor *tensor) {
    for (rki_observer *observer = rki_observers; observer; observer = observer->next)
        if (observer->on_event)
            observer->on_event(observer, event, (rk_tensor *)tensor);
}
