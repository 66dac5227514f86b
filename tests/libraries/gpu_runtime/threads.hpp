// Runs GPU kernels on the host. Each thread of a block is a fiber, which yields at a barrier.

#include <math.h>
#include <cstdlib>
#include <cstring>
#include <ucontext.h>
#include <vector>

#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static thread_local

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;

template <typename To, typename From> static To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}
static double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
static long long __double_as_longlong(double value) { return same_bits<long long>(value); }
static unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
static float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }

struct Fiber {
    ucontext_t context;
    bool ended;
    char stack[1 << 14];
};
static thread_local std::vector<Fiber> fibers;
static thread_local ucontext_t scheduler;

static void __syncthreads() { swapcontext(&fibers[threadIdx.x].context, &scheduler); }

// Threads run in the opposite order after each barrier, so a missing one shows. It fails if some
// threads end while others wait at a barrier, which on a device may hang.
template <typename Task>
static bool run_blocks(void (*kernel)(Task), const void* parameter, unsigned blocks, unsigned threads) {
    static thread_local void (*running)(Task);
    static thread_local const Task* task;
    running = kernel, task = static_cast<const Task*>(parameter);
    fibers.resize(threads);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (Fiber& fiber : fibers) {
            getcontext(&fiber.context);
            fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
            fiber.context.uc_link = &scheduler, fiber.ended = false;
            makecontext(&fiber.context, [] { running(*task), fibers[threadIdx.x].ended = true; }, 0);
        }
        for (unsigned phase = blockIdx.x, ended = 0; ended < threads; phase++) {
            for (unsigned turn = 0; turn < threads; turn++) {
                threadIdx.x = phase % 2 ? threads - 1 - turn : turn;
                swapcontext(&scheduler, &fibers[threadIdx.x].context);
                ended += fibers[threadIdx.x].ended;
            }
            if (ended > 0 && ended < threads) return false;
        }
    }
    return true;
}

// What follows the kernels' source.
#define EXPORT_RUNNER                                                                            \
    extern "C" const unsigned long parameter_bytes = sizeof(Task);                               \
    extern "C" bool run(void (*kernel)(Task), const void* task, unsigned blocks, unsigned threads) { \
        return run_blocks(kernel, task, blocks, threads);                                        \
    }
