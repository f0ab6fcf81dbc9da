// The part of CUDA C++ that the kernels use, for g++. scheduler.cpp supplies what is declared here.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __global__ static  // So that only the kernel that is asked for is compiled.
#define __device__
#define __launch_bounds__(...)
#define __syncthreads() emulator::wait_for_block(__LINE__)

struct uint3 {
    unsigned x, y, z;
};

struct alignas(16) double2 {
    double x, y;
};

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

void wait_for_block(int line);

// Offer 8 bytes to the warp, and get those that `lane` offered.
unsigned long long exchange(unsigned mask, unsigned long long bits, int lane);

// The block's storage for one `__shared__` declaration, which starts out as NaN.
void* shared_memory(const char* name, size_t n_bytes);

// Describe a kernel's parameters as NumPy does, with a star for a pointer: "*f8 i4 ".
template <class... Parameter>
void describe(void (*)(Parameter...), char* text) {
    auto append = [&](auto* tag) {
        using Declared = std::remove_pointer_t<decltype(tag)>;
        using T = std::remove_pointer_t<Declared>;
        const char kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
        text += sprintf(text, "%s%c%zu ", std::is_pointer_v<Declared> ? "*" : "", kind, sizeof(T));
    };
    (append(static_cast<Parameter*>(nullptr)), ...);
}

template <class... Parameter, size_t... I>
void call(void (*kernel)(Parameter...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameter*>(arguments[I])...);
}

template <class... Parameter>
void call(void (*kernel)(Parameter...), void** arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameter...>{});
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulator::exchange(mask, bits, lane);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

// One thread runs at a time, so atomics need do nothing special.
template <class T>
T atomicAdd(T* place, T value) {
    return std::exchange(*place, *place + value);
}

template <class T>
T __ldcg(const T* place) {
    return *place;
}
template <class T>
T min(T a, T b) {
    return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
    return a < b ? b : a;
}
inline double rsqrt(double x) { return 1 / sqrt(x); }
