/* The monitor of rowkit/embed.h, which checks the wrapped memory that ops use while a graph is recorded. */
#include "dispatch/operands.h"
#include "graph/graph.h"
#include "rowkit/embed.h"

#include <stdlib.h>
#include <string.h>

/* An array that must keep its contents, and a copy of it as an op first read it. */
typedef struct constant {
    rk_tensor *array, *copy;
} constant;

typedef struct declared_array {
    rk_tensor *array;
    rk_reachable kind;
} declared_array;

enum { UNKNOWN = -1, DECLARED = 0 };

struct rk_monitor {
    rki_observer observer;
    const rk_graph *graph;
    void (*on_break)(void *context); /* NULL once it has been called */
    void *context;
    rki_dict storages; /* a storage's id -> DECLARED, or its place in `constants` counted from 1 */
    RKI_ARRAY(declared_array) arrays;
    RKI_ARRAY(constant) constants;
    rki_scope scope; /* holds the tensors in those two lists */
    rk_hazard hazard;
};

static rk_tensor *hold(rk_monitor *monitor, rk_tensor *tensor) {
    monitor->scope.incoming = rk_tensor_retain(tensor);
    return rki_scope_adopt(&monitor->scope, RK_OK);
}

static bool declare(rk_monitor *monitor, rk_reachable kind, rk_tensor *tensor) {
    if (kind != RK_REACHABLE_TENSOR)
        return hold(monitor, tensor) && RKI_PUSH(monitor->arrays, (declared_array){.array = tensor, .kind = kind});
    return rki_dict_set(&monitor->storages, tensor->storage->id, DECLARED);
}

void rk_monitor_declare(rk_monitor *monitor, rk_reachable kind, rk_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        for (int part = 0; tensors[i] && part < rki_count_parts(tensors[i]); part++)
            if (!declare(monitor, kind, rki_part(tensors[i], part)))
                monitor->hazard = RK_HAZARD_OUT_OF_MEMORY;
}

static bool overlaps_declared(const rk_monitor *monitor, const rk_tensor *tensor, rk_reachable kind) {
    for (int i = 0; i < monitor->arrays.count; i++)
        if (monitor->arrays.items[i].kind == kind && rki_may_overlap(monitor->arrays.items[i].array, tensor))
            return true;
    return false;
}

static void add_constant(rk_monitor *monitor, rk_tensor *array) {
    const constant item = {.array = hold(monitor, array), .copy = rki_copy_of(&monitor->scope, array, array->dtype)};
    if (!item.array || !item.copy || !RKI_PUSH(monitor->constants, item) ||
        !rki_dict_set(&monitor->storages, array->storage->id, monitor->constants.count))
        monitor->hazard = RK_HAZARD_OUT_OF_MEMORY;
}

static void check_unchanged(rk_monitor *monitor, constant item) {
    rki_scope scope;
    rki_scope_open(&scope);
    const rk_tensor *now = rki_contiguous(&scope, item.array, item.array->dtype);
    if (!now)
        monitor->hazard = RK_HAZARD_OUT_OF_MEMORY;
    else if (item.array->storage->version > 0 ||
             memcmp(now->data, item.copy->data, (size_t)(now->size * rki_itemsize(now->dtype))) != 0)
        monitor->hazard = RK_HAZARD_CONSTANT_WRITTEN;
    rki_scope_close(&scope, RK_OK);
}

static bool must_be_constant(const rk_monitor *monitor, const rk_tensor *tensor) {
    const bool is_wrapped = tensor->storage->release || (tensor->storage->block.loan && !tensor->storage->block.data);
    return is_wrapped && (overlaps_declared(monitor, tensor, RK_REACHABLE_HOST_ARRAY) ||
                          !overlaps_declared(monitor, tensor, RK_REACHABLE_OPS_ARRAY));
}

static void check_operand(rk_monitor *monitor, rk_tensor *tensor) {
    if (monitor->hazard || !tensor || tensor->size == 0 || rki_is_keyed(tensor) || rk_tensor_device(tensor) != RK_CPU)
        return;
    const int place = rki_dict_get(&monitor->storages, tensor->storage->id);
    if (place > DECLARED)
        check_unchanged(monitor, monitor->constants.items[place - 1]);
    else if (place == DECLARED && overlaps_declared(monitor, tensor, RK_REACHABLE_HOST_ARRAY))
        monitor->hazard = RK_HAZARD_MEMORY_SHARED;
    else if (place == UNKNOWN && must_be_constant(monitor, tensor))
        add_constant(monitor, tensor);
}

rk_hazard rk_monitor_check(rk_monitor *monitor, rk_tensor *const *outputs, int num_outputs) {
    for (int i = 0; i < num_outputs; i++) {
        for (int part = 0; outputs[i] && part < rki_count_parts(outputs[i]); part++) {
            rk_tensor *output = rki_part(outputs[i], part);
            check_operand(monitor, output);
            if (!monitor->hazard && rki_dict_get(&monitor->storages, output->storage->id) > DECLARED)
                monitor->hazard = RK_HAZARD_CONSTANT_RETURNED;
        }
    }
    for (int i = 0; i < monitor->constants.count && !monitor->hazard; i++)
        check_unchanged(monitor, monitor->constants.items[i]);
    return monitor->hazard;
}

static void on_call(rki_observer *observer, const rki_call *call, rk_tensor *const *results, int num_results) {
    (void)results, (void)num_results;
    rk_monitor *monitor = (rk_monitor *)observer;
    if (rk_graph_obstacle(monitor->graph))
        return;
    for (int i = 0; i < call->num_inputs; i++)
        check_operand(monitor, call->inputs[i]);
    check_operand(monitor, call->out);
}

static void on_event(rki_observer *observer, rki_event event, rk_tensor *tensor) {
    (void)event, (void)tensor;
    rk_monitor *monitor = (rk_monitor *)observer;
    void (*on_break)(void *context) = monitor->on_break;
    if (on_break && rk_graph_obstacle(monitor->graph)) {
        monitor->on_break = NULL;
        on_break(monitor->context);
    }
}

rk_status rk_monitor_begin(rk_graph *graph, void (*on_break)(void *context), void *context, rk_monitor **result) {
    if (!graph || !result)
        return RKI_FAIL(RK_ERROR_VALUE, "monitor: the graph or the result pointer is NULL");
    if (rki_observers != &graph->observer)
        return RKI_FAIL(RK_ERROR_STATE, "monitor: the graph is not the latest recording to begin on this thread");
    rk_monitor *monitor = malloc(sizeof *monitor);
    if (!monitor)
        return RKI_OUT_OF_MEMORY();
    *monitor = (rk_monitor){.observer = {.on_call = on_call, .on_event = on_event},
                            .graph = graph,
                            .on_break = on_break,
                            .context = context};
    rki_scope_open(&monitor->scope);
    /* The newest observer hears of an event first, and the graph must have decided whether it is a graph break. */
    rki_detach(&graph->observer);
    rki_attach(&monitor->observer);
    rki_attach(&graph->observer);
    *result = monitor;
    return RK_OK;
}

void rk_monitor_free(rk_monitor *monitor) {
    if (!monitor)
        return;
    rki_detach(&monitor->observer);
    rki_scope_close(&monitor->scope, RK_OK);
    rki_dict_clear(&monitor->storages);
    RKI_FREE_ARRAY(monitor->arrays);
    RKI_FREE_ARRAY(monitor->constants);
    free(monitor);
}
