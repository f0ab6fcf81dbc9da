// Runs a launch on one CPU thread: a block at a time, with a fiber for each CUDA thread.
//
// Each warp runs as far ahead of the others as barriers let it, first to last or last to first, so
// that a missing barrier shows in one order or the other. Blocks are one-dimensional.
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <ucontext.h>

#include <map>
#include <string>
#include <vector>

#include "cuda.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int WARP = 32, MOST_THREADS = 1024;
constexpr int STACK_BYTES = (1 << 16) + 64;  // Not a power of two, which would thrash the cache.
constexpr int MOST_SECONDS = 20;

// A fiber is at one of these, or else at the line number of a __syncthreads.
constexpr int SHUFFLING = -1, FINISHED = -2;

struct Fiber {
    jmp_buf context;
    bool started;
    int position;
    unsigned n_shuffles;
    unsigned long long
        offered[2];  // Two, since a lane may reach the next shuffle before another reads.
    alignas(16) char stack[STACK_BYTES];
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
sigjmp_buf launch_failed;
char message[200];
void (*kernel)(void**);
void** arguments;
std::map<std::string, std::vector<char>> shared;

[[noreturn]] void fail(const char* what) {
    snprintf(message, sizeof message, "%s in block (%u, %u, %u), thread %u", what, blockIdx.x,
             blockIdx.y, blockIdx.z, threadIdx.x);
    siglongjmp(launch_failed, 1);
}

void on_signal(int number) {
    fail(number == SIGSEGV     ? "out-of-bounds access"
         : number == SIGVTALRM ? "endless loop"
                               : "bad index, misaligned access or integer overflow");
}

// swapcontext would make a system call at each switch, so it serves only to start a fiber.
__attribute__((noinline)) void suspend(int position) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.position = position;
    if (!_setjmp(fiber.context)) _longjmp(scheduler, 1);
}

void run_fiber() {
    for (;; suspend(FINISHED)) kernel(arguments);
}

__attribute__((noinline)) void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    if (_setjmp(scheduler)) return;
    Fiber& fiber = fibers[thread];
    if (std::exchange(fiber.started, true)) _longjmp(fiber.context, 1);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fiber.stack, 0, STACK_BYTES};
    makecontext(&start, run_fiber, 0);
    setcontext(&start);
}

unsigned in_order(unsigned i, unsigned count, bool reversed) {
    return reversed ? count - 1 - i : i;
}

void run_warp_to_barrier(unsigned first, bool reversed) {
    for (int n_shuffling = WARP; n_shuffling == WARP;) {
        n_shuffling = 0;
        for (int i = 0; i < WARP; i++) {
            const unsigned thread = first + in_order(i, WARP, reversed);
            resume(thread);
            n_shuffling += fibers[thread].position == SHUFFLING;
        }
        if (n_shuffling % WARP) fail("a shuffle that some lanes skip");
    }
}

void run_block(bool reversed) {
    const unsigned n_warps = blockDim.x / WARP;
    shared.clear();
    for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].n_shuffles = 0;
    do {
        for (unsigned i = 0; i < n_warps; i++)
            run_warp_to_barrier(WARP * in_order(i, n_warps, reversed), reversed);
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
            if (fibers[threadIdx.x].position != fibers[0].position)
                fail("a barrier that some threads skip");
    } while (fibers[0].position != FINISHED);
}

void run_grid(bool reversed) {
    const unsigned n_blocks = gridDim.x * gridDim.y * gridDim.z;
    for (unsigned i = 0; i < n_blocks; i++) {
        const unsigned block = in_order(i, n_blocks, reversed);
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y,
                    block / gridDim.x / gridDim.y};
        run_block(reversed);
    }
}

// Turns a kernel's faults into calls of `fail` for as long as it lives.
struct FaultHandlers {
    static constexpr int NUMBERS[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE, SIGVTALRM};
    struct sigaction previous[std::size(NUMBERS)];

    FaultHandlers() {
        struct sigaction action = {};
        action.sa_handler = on_signal;
        for (size_t i = 0; i < std::size(NUMBERS); i++)
            sigaction(NUMBERS[i], &action, &previous[i]);
        set_timer(MOST_SECONDS);
    }

    ~FaultHandlers() {
        set_timer(0);
        for (size_t i = 0; i < std::size(NUMBERS); i++)
            sigaction(NUMBERS[i], &previous[i], nullptr);
    }

    static void set_timer(int seconds) {
        const itimerval timer = {{0, 0}, {seconds, 0}};
        setitimer(ITIMER_VIRTUAL, &timer, nullptr);
    }
};

}  // namespace

void emulator::wait_for_block(int line) { suspend(line); }

unsigned long long emulator::exchange(unsigned mask, unsigned long long bits, int lane) {
    if (mask != ~0u || lane < 0 || lane >= WARP) fail("a shuffle outside one whole warp");
    Fiber& fiber = fibers[threadIdx.x];
    const int slot = fiber.n_shuffles++ % 2;
    fiber.offered[slot] = bits;
    suspend(SHUFFLING);
    return fibers[threadIdx.x / WARP * WARP + lane].offered[slot];
}

void* emulator::shared_memory(const char* name, size_t n_bytes) {
    return shared.try_emplace(name, n_bytes, char(0xff)).first->second.data();
}

// Returns what went wrong, or an empty string.
extern "C" const char* launch(void (*entry)(void**), void** values, const uint3* grid,
                              unsigned threads, int reversed) {
    kernel = entry, arguments = values, gridDim = *grid, blockDim = {threads, 1, 1};
    message[0] = 0;
    const FaultHandlers handlers;
    if (sigsetjmp(launch_failed, 1))
        for (Fiber& fiber : fibers) fiber.started = false;
    else
        run_grid(reversed);
    return message;
}
