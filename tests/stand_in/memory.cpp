/* The stand-in's device memory. Each device has a range of addresses that is mapped only while work runs. A block is
 * live from its allocation's turn in its stream to its release's, and starts out as garbage. */
#include "machine.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

struct CUmemPoolHandle_st {
    int device;
};

namespace stand_in {

constexpr size_t CAPACITY = size_t{16} << 30;
/* CUDA's alignment. One more of these lies unused after each block. */
constexpr size_t GRANULE = 256;
/* Garbage is written to this much of a block, so that a huge one costs only what is used. */
constexpr size_t MOST_GARBAGE = 16 << 20;

static void *reserve(size_t bytes, int protection) {
    void *start = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        abort_with("cannot reserve addresses", nullptr);
    return start;
}

/* Every wait changes the protection of all the memory in use, which takes time for each page. */
constexpr size_t HUGE_PAGE = 2 << 20;

static size_t whole_pages(size_t bytes) {
    return (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

static char *reserve_huge_pages(size_t bytes) {
    char *start = static_cast<char *>(reserve(bytes + HUGE_PAGE, PROT_NONE));
    start += whole_pages((uintptr_t)start) - (uintptr_t)start;
    madvise(start, bytes, MADV_HUGEPAGE);
    return start;
}

struct Arena {
    char *start = reserve_huge_pages(CAPACITY);
    uint16_t *live_bytes = static_cast<uint16_t *>(reserve(CAPACITY / GRANULE * 2, PROT_READ | PROT_WRITE));
    std::map<size_t, size_t> blocks; /* sizes by offset */
    std::map<size_t, size_t> gaps = {{0, CAPACITY}};
    size_t mapped = 0;
};

/* Never destroyed, since tensors may be released while the process exits. */
static Arena *const arenas = new Arena[NUM_DEVICES];       // NOLINT(bugprone-throwing-static-initialization)
static auto &pinned = *new std::map<const char *, size_t>; // NOLINT(bugprone-throwing-static-initialization)
static int64_t first_to_fail = -1, num_to_fail, num_allocations;

static size_t span_of(size_t bytes) {
    return (bytes + GRANULE - 1) / GRANULE * GRANULE + GRANULE;
}

void open_memory() {
    for (Arena *arena = arenas; arena < arenas + NUM_DEVICES; arena++) {
        const auto last = arena->blocks.rbegin();
        arena->mapped = last == arena->blocks.rend() ? 0 : whole_pages(last->first + span_of(last->second));
        mprotect(arena->start, arena->mapped, PROT_READ | PROT_WRITE);
    }
}

void close_memory() {
    for (Arena *arena = arenas; arena < arenas + NUM_DEVICES; arena++)
        mprotect(arena->start, arena->mapped, PROT_NONE);
}

static bool is_live(const Arena &arena, const void *data, size_t bytes) {
    const size_t offset = (uintptr_t)data - (uintptr_t)arena.start, end = offset + bytes;
    if (offset >= CAPACITY || end > CAPACITY)
        return false;
    for (size_t granule = offset / GRANULE; granule * GRANULE < end; granule++)
        if (arena.live_bytes[granule] < std::min(GRANULE, end - granule * GRANULE))
            return false;
    return true;
}

static void require_memory_of(int device, const void *data, size_t bytes) {
    if (!is_live(arenas[device], data, bytes))
        abort_with("an access is outside the device's live memory", data);
}

void require_device_memory(const void *data, size_t bytes) {
    require_memory_of(running_device, data, bytes);
}

static bool may_allocate() {
    const int64_t number = num_allocations++;
    return first_to_fail < 0 || number < first_to_fail || number >= first_to_fail + num_to_fail;
}

static char *take_addresses(Arena &arena, size_t bytes) {
    if (!may_allocate() || bytes > CAPACITY)
        return nullptr;
    for (const auto &gap : arena.gaps) {
        const size_t offset = gap.first, size = gap.second;
        if (size < span_of(bytes))
            continue;
        arena.gaps.erase(offset);
        if (size > span_of(bytes))
            arena.gaps[offset + span_of(bytes)] = size - span_of(bytes);
        arena.blocks[offset] = bytes;
        return arena.start + offset;
    }
    return nullptr;
}

static void mark_live(const Arena &arena, char *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += GRANULE)
        arena.live_bytes[(data - arena.start + done) / GRANULE] = (uint16_t)std::min(GRANULE, bytes - done);
    ASAN_POISON_MEMORY_REGION(data, span_of(bytes));
    ASAN_UNPOISON_MEMORY_REGION(data, bytes);
    std::memset(data, 0xcd, std::min(bytes, MOST_GARBAGE));
}

static void give_back(Arena &arena, char *data) {
    const auto block = arena.blocks.find(data - arena.start);
    if (block == arena.blocks.end() || !is_live(arena, data, 1))
        abort_with("what is released is not a live block", data);
    size_t offset = block->first, size = span_of(block->second);
    arena.blocks.erase(block);
    std::memset(arena.live_bytes + offset / GRANULE, 0, size / GRANULE * sizeof(uint16_t));
    ASAN_POISON_MEMORY_REGION(data, size);
    if (const auto after = arena.gaps.extract(offset + size))
        size += after.mapped();
    const auto next = arena.gaps.lower_bound(offset);
    if (next != arena.gaps.begin() && std::prev(next)->first + std::prev(next)->second == offset)
        std::prev(next)->second += size;
    else
        arena.gaps[offset] = size;
}

static bool is_pinned(const void *host) {
    const auto after = pinned.upper_bound(static_cast<const char *>(host));
    return after != pinned.begin() &&
           static_cast<const char *>(host) < std::prev(after)->first + std::prev(after)->second;
}

/* ---- Checking each access of a kernel ---- */

constexpr size_t MOST_STACK = 1 << 20, MOST_PARAMETERS = 4096;
static thread_local uintptr_t stack_top __attribute__((tls_model("initial-exec"))); /* 0 outside a kernel */

void enter_kernel(const void *top_of_stack) {
    stack_top = (uintptr_t)top_of_stack + MOST_PARAMETERS;
}

void leave_kernel() {
    stack_top = 0;
}

} // namespace stand_in

using namespace stand_in;

/* The back end's files are compiled for ThreadSanitizer, which has them call these before each access; its own library
 * is not linked. Under another sanitizer they are not, and that one checks the bounds. */
#ifdef CHECK_ACCESSES
// NOLINTBEGIN(bugprone-reserved-identifier): the compiler and the linker fix the names.
extern "C" {
extern const char __ehdr_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

void __tsan_read_range(const void *data, size_t bytes) {
    if (!stack_top || stack_top - (uintptr_t)data < MOST_STACK)
        return;
    const bool is_static = data >= __ehdr_start && data < _end;
    /* A kernel can reach pinned memory too. */
    if (!is_static && !is_live(arenas[running_device], data, bytes) && !is_pinned(data))
        abort_with("an access is outside the device's live memory", data);
}

void __tsan_write_range(const void *data, size_t bytes) {
    __tsan_read_range(data, bytes);
}

#define ACCESS(kind, bytes)                                                                                            \
    void __tsan_##kind##bytes(const void *data) {                                                                      \
        __tsan_read_range(data, bytes);                                                                                \
    }
#define ACCESSES(kind) ACCESS(kind, 1) ACCESS(kind, 2) ACCESS(kind, 4) ACCESS(kind, 8) ACCESS(kind, 16)
ACCESSES(read)
ACCESSES(write)

void __tsan_init() {}

void __tsan_vptr_update(void ** /*object*/, void * /*vtable*/) {}

uint8_t __tsan_atomic8_load(const uint8_t *flag, int /*order*/) {
    return __atomic_load_n(flag, __ATOMIC_SEQ_CST);
}

uint64_t __tsan_atomic64_load(const uint64_t *counter, int /*order*/) {
    return __atomic_load_n(counter, __ATOMIC_SEQ_CST);
}

uint64_t __tsan_atomic64_fetch_add(uint64_t *counter, uint64_t value, int /*order*/) {
    return __atomic_fetch_add(counter, value, __ATOMIC_SEQ_CST);
}

uint64_t __tsan_atomic64_fetch_sub(uint64_t *counter, uint64_t value, int /*order*/) {
    return __atomic_fetch_sub(counter, value, __ATOMIC_SEQ_CST);
}
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *properties) {
    *pool = new CUmemPoolHandle_st{properties->location.id};
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/, void * /*value*/) {
    return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*bytes*/) {
    return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
    const Locked locked;
    Arena *arena = &arenas[pool->device];
    char *block = take_addresses(*arena, bytes);
    if (!block)
        return failed(cudaErrorMemoryAllocation);
    *data = block;
    return enqueue(stream, [=] { mark_live(*arena, block, bytes); });
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t stream) {
    return enqueue(stream, [=] { give_back(arenas[running_device], static_cast<char *>(data)); });
}

cudaError_t cudaMalloc(void **data, size_t bytes) {
    const Locked locked;
    char *block = take_addresses(arenas[current_device()], bytes);
    if (!block)
        return failed(cudaErrorMemoryAllocation);
    open_memory();
    mark_live(arenas[current_device()], block, bytes);
    close_memory();
    *data = block;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **data, size_t bytes) {
    const Locked locked;
    if (!may_allocate())
        return failed(cudaErrorMemoryAllocation);
    *data = new char[bytes];
    pinned[static_cast<char *>(*data)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream) {
    return launch(stream, [=] {
        require_device_memory(data, bytes);
        std::memset(data, value, bytes);
    });
}

/* CUDA may wait for a copy of memory that is not pinned, so this does. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    const Locked locked;
    const bool is_upload = kind == cudaMemcpyHostToDevice;
    const cudaError_t error = launch(stream, [=] {
        require_device_memory(is_upload ? to : from, bytes);
        std::memcpy(to, from, bytes);
    });
    return error != cudaSuccess || is_pinned(is_upload ? from : to) ? error : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream) {
    return launch(stream, [=] {
        require_memory_of(to_device, to, bytes);
        require_memory_of(from_device, from, bytes);
        std::memcpy(to, from, bytes);
    });
}

/* Lets `successes` allocations succeed, and then `failures` fail. Returns how many were tried since its last call. */
CONTROL int64_t stand_in_fail_allocations(int64_t successes, int64_t failures) {
    const Locked locked;
    const int64_t tried = num_allocations;
    num_allocations = 0;
    first_to_fail = successes;
    num_to_fail = failures;
    return tried;
}

/* Memory of the current device for another library's allocator, or NULL. */
CONTROL void *stand_in_allocate(size_t bytes) {
    void *data = nullptr;
    cudaMalloc(&data, bytes);
    cudaGetLastError();
    return data;
}

CONTROL int64_t stand_in_count_blocks(int device) {
    const Locked locked;
    return (int64_t)arenas[device].blocks.size();
}

/* Queues a copy to or from host memory that the caller keeps until the stream has passed it. */
CONTROL void stand_in_copy(void *to, const void *from, size_t bytes, bool is_upload, cudaStream_t stream) {
    enqueue(stream, [=] {
        require_device_memory(is_upload ? to : from, bytes);
        std::memcpy(to, from, bytes);
    });
}
