/* How the stand-in runs a grid: its blocks one after another, and a block's threads one after another from each barrier
 * to the next, always in a new order. A thread that reaches a barrier is suspended on a stack of its own. */
#include "machine.h"

#include <numeric>
#include <random>
#include <ucontext.h>

namespace stand_in {

constexpr unsigned MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 64 << 10;

/* Visits 0 to count - 1 from a random start, in random steps. */
class Shuffle {
  public:
    explicit Shuffle(uint64_t count) : count(count) {
        static std::minstd_rand random; // NOLINT(bugprone-random-generator-seed): a failure must repeat.
        at = random() % count;
        do
            step = random() % count;
        while (std::gcd(step, count) != 1);
    }

    unsigned next() { return (unsigned)(at = at + step < count ? at + step : at + step - count); }

  private:
    uint64_t count, at, step;
};

/* Where execution goes on. It is for __builtin_setjmp, which unlike swapcontext makes no system call. */
using Resumption = void *[5];

/* A stack, on which threads run until one of them reaches a barrier. */
struct Fiber {
    Resumption resumption;
    bool has_started;
    unsigned thread;
};

/* The block that is running. */
struct Block {
    void (*kernel)(const void *parameters);
    const void *parameters;
    Shuffle *threads;
    unsigned num_to_start, num_finished;
};

/* Kernels may touch static memory, which these stacks and every __shared__ variable are. */
alignas(64) static char stacks[MOST_THREADS][STACK_BYTES];
static Fiber fibers[MOST_THREADS], *running;
static Resumption scheduler;
static Block block;

/* A sanitizer would take these jumps for the end of every frame on the stack. */
#define JUMPS __attribute__((noinline, no_sanitize("address", "undefined")))

JUMPS static void jump_to(Resumption resumption) {
    __builtin_longjmp(resumption, 1);
}

JUMPS static void switch_to(Resumption next, Resumption own) {
    if (!__builtin_setjmp(own))
        jump_to(next);
    /* The compiler cannot see that other code has run meanwhile. */
    asm volatile("" ::: "memory");
}

static void run_fiber() {
    for (;;) {
        while (block.num_to_start > 0) {
            block.num_to_start--;
            threadIdx.x = running->thread = block.threads->next();
            block.kernel(block.parameters);
            block.num_finished++;
        }
        switch_to(scheduler, running->resumption);
    }
}

JUMPS static void start_fiber() {
    static ucontext_t context;
    running->has_started = true;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stacks[running - fibers], .ss_size = STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
    asm volatile("" ::: "memory");
}

static void resume(Fiber &fiber) {
    running = &fiber;
    threadIdx.x = fiber.thread;
    if (fiber.has_started)
        switch_to(fiber.resumption, scheduler);
    else
        start_fiber();
}

static void run_block(unsigned num_threads) {
    block.num_to_start = num_threads;
    block.num_finished = 0;
    for (unsigned i = 0; block.num_to_start > 0; i++)
        resume(fibers[i]);
    while (block.num_finished == 0) {
        Shuffle order(num_threads);
        for (unsigned i = 0; i < num_threads; i++)
            resume(fibers[order.next()]);
    }
    if (block.num_finished < num_threads)
        abort_with("only some of a block's threads reached a barrier", nullptr);
}

void run_threads(const cudaLaunchConfig_t &config, void (*thread)(const void *parameters), const void *parameters) {
    Shuffle blocks(config.gridDim.x), threads(config.blockDim.x);
    gridDim = config.gridDim;
    block = {.kernel = thread, .parameters = parameters, .threads = &threads};
    enter_kernel(parameters);
    for (unsigned i = 0; i < config.gridDim.x; i++) {
        blockIdx.x = blocks.next();
        run_block(config.blockDim.x);
    }
    leave_kernel();
}

} // namespace stand_in

void __syncthreads() { // NOLINT(bugprone-reserved-identifier): CUDA fixes the name.
    stand_in::switch_to(stand_in::scheduler, stand_in::running->resumption);
}
