/* A script is a sequence of calls of the C API, made from arbitrary bytes. Its tensors are in registers, each of which
 * holds a leaf, which is a keyed table or lies in the script's own memory, or a call's result. */
#ifndef ROWKIT_TESTS_FUZZ_SCRIPT_H
#define ROWKIT_TESTS_FUZZ_SCRIPT_H

/* Shapes and elements are read from the handles, since a graph would notice the public functions. */
#include "core/tensor.h"
#include "rowkit/rowkit.h"

#define MAX_CALLS 32
#define MAX_OPERANDS 16
#define MAX_RESULTS 3
#define MAX_NUMBERS 16
#define MAX_REGISTERS (MAX_CALLS * (MAX_OPERANDS + MAX_RESULTS + 1) + 1)
#define MAX_LEAF_ELEMENTS (1 << 17)
/* The register of an operand that is NULL. */
#define NONE 0

_Noreturn void report(const char *text, const char *file, int line);
#define REQUIRE(...) ((__VA_ARGS__) ? (void)0 : report(#__VA_ARGS__, __FILE__, __LINE__))

/* ---- leaves.c ---- */

typedef struct extent {
    int ndim;
    int64_t shape[RK_MAX_NDIM];
} extent;

typedef enum filling {
    NUMBERS,
    SPECIAL_NUMBERS, /* with infinities, NaNs, subnormals and the ends of the range among them */
    CONSTANT,
    UNIFORM_IDS,
    SKEWED_IDS,
    EQUAL_IDS,
    SORTED_IDS,
    STRAY_IDS, /* a few are out of range */
    OFFSETS,
    ASCENDING_KEYS, /* from `limit` on */
    KEYED_TABLE,    /* with `limit` stored keys, and some that wait for admission */
    KEYED_STATE,    /* whose elements are all its start, so that it does not matter when it is made */
} filling;

typedef struct leaf {
    rk_dtype dtype; /* 0 if the register holds a result */
    extent extent;
    uint8_t innermost;                  /* how far the order of the axes in memory is rotated */
    uint8_t spaced, reversed, repeated; /* a bit for each axis */
    bool is_misaligned, is_interleaved, is_read_only;
    bool is_captured; /* by a graph, instead of being its input */
    filling filling;
    int64_t limit; /* of ids, or the last offset */
    double constant;
    uint8_t seed;
    uint8_t min_count, max_rows, max_age; /* of a keyed table; 0 leaves the option out */
    int table;                            /* the register of a state's table */
} leaf;

/* A leaf's memory is exactly as large as it must be, so that AddressSanitizer sees an overrun. Only a keyed state needs
 * the registers. */
rk_tensor *new_leaf(const leaf *spec, uint64_t salt, rk_tensor *const *registers);

void fill_leaf(const leaf *spec, uint64_t salt, rk_tensor *tensor);

void fill_bytes(uint64_t seed, uint8_t *bytes, size_t count);

/* Hashes a tensor's dtype, shape and elements into `hash`, with all NaNs alike. The elements of a keyed table or state
 * are its keys, rows, counts and ages. */
uint64_t digest(uint64_t hash, const rk_tensor *tensor);

/* ---- Scripts ---- */

typedef struct author author;
typedef struct call call;

/* What a call is run with. */
typedef struct arguments {
    rk_tensor *in[MAX_OPERANDS], *out;
    const int64_t *numbers;
    rk_tape **tape; /* of the gradient that the call begins or ends */
    rk_tensor *results[MAX_RESULTS];
} arguments;

enum { TAKES_OUT = 1, WRITES_INPUTS = 2 };

/* A function of the API: how to choose its arguments, and how to call it. */
typedef struct function {
    const char *name;
    void (*choose)(author *a, call *c);
    rk_status (*run)(arguments *x);
    unsigned flags;
} function;

/* Each ends with a NULL name. */
extern const function index_functions[], dense_functions[], keyed_functions[], training_functions[];

struct call {
    const function *function;
    int in[MAX_OPERANDS], out, results[MAX_RESULTS];
    int64_t numbers[MAX_NUMBERS];
    int tape;
    bool is_left_out; /* of a graph, because it failed when the script was written */
};

typedef struct script {
    call calls[MAX_CALLS];
    leaf leaves[MAX_REGISTERS];
    bool is_output[MAX_REGISTERS];
    int num_calls, num_registers;
    int64_t num_elements; /* in all the registers */
} script;

/* ---- session.c: running a script ---- */

/* Other data for the same script. In the leaves that a graph does not capture, axes of length `from` become `to`. */
typedef struct variation {
    uint64_t salt;
    int64_t from, to;
} variation;

typedef struct session {
    rk_tensor *registers[MAX_REGISTERS];
    rk_tape *tapes[MAX_CALLS];
} session;

/* What a call did. */
typedef struct outcome {
    rk_status status;
    uint64_t hash; /* of its message, or of its results and what it wrote */
} outcome;

void open_session(session *s, const script *p, variation v);

void close_session(session *s, const script *p);

/* Requires that a call which fails has set no result and written nothing. */
outcome perform(session *s, const call *c);

uint64_t digest_leaves(const session *s, const script *p);

/* Performs the calls that are not left out, up to the first that fails. The hash is of the outputs. If `states` is not
 * NULL, it receives the digest of the leaves before each call and after the last. */
outcome run_eagerly(session *s, const script *p, uint64_t *states);

/* The same, while a graph records. Sets *graph if all goes well. */
rk_status record(session *s, const script *p, rk_graph **graph);

/* Gives a session that has recorded the leaves of a variation. */
void vary_session(session *s, const script *p, variation v);

/* Like run_eagerly. False if the graph does not take the session's leaves. */
bool replay(session *s, const script *p, const rk_graph *graph, outcome *result);

/* ---- author.c ---- */

/* Writes a script, and runs it on the way, since each call is chosen to fit the results before it. With a
 * `focus`, it is one gradient, whose first call is of that function. */
void write_script(const uint8_t *bytes, size_t count, const function *focus, script *p, outcome outcomes[MAX_CALLS]);

/* ---- machine.c: what the library finds around it, through the linker's --wrap ---- */

typedef struct machine {
    int isa; /* 0 is portable, and the others are the tuned sets in turn */
    int threads;
    int pieces; /* that each parallel job is cut into; they run one after another, from the last */
    int64_t cache_bytes;
} machine;

void use_machine(machine m);

/* Set when the library has asked for more memory than a script may use, which makes the script worthless. */
extern bool is_over_budget;

typedef struct shortage {
    int64_t countdown; /* to the allocation that fails; negative if none does */
    bool lasts;        /* all the later ones fail too */
    bool has_struck;
    bool applies; /* only within the library's calls */
} shortage;

extern shortage the_shortage;

/* Blocks from malloc and bytes of tensors, after the caches have been emptied. */
int64_t count_live_memory(void);

/* ---- shortage.c ---- */

typedef enum mode { EAGER, RECORDING, REPLAY } mode;

/* What a script does when memory is plentiful. */
typedef struct baseline {
    outcome outcome;
    uint64_t states[MAX_CALLS + 1];
    bool has_obstacle; /* its graph cannot be replayed */
} baseline;

baseline find_baseline(const script *p);

/* Requires that either the result is the baseline's, or RK_ERROR_MEMORY comes back and the failing call has written
 * nothing; and that nothing leaks. False if the script made too few allocations for one to fail. */
bool survive_shortage(const script *p, mode m, shortage lack, const baseline *expected);

/* ---- api.c ---- */

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

#endif
