// Counters by which blocks wait for one another. Whoever `observe`s a count sees all the stores
// that the block which wrote it made before its last barrier.

#ifdef __CUDA_ARCH__
__device__ inline void publish(unsigned long long* counter, unsigned long long count) {
    asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(counter), "l"(count) : "memory");
}

__device__ inline void publish_one_more(unsigned long long* counter) {
    asm volatile("red.release.gpu.add.u64 [%0], 1;" ::"l"(counter) : "memory");
}

__device__ inline unsigned long long observe(const unsigned long long* counter) {
    unsigned long long count;
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(count) : "l"(counter) : "memory");
    return count;
}
#else
inline void publish(unsigned long long* counter, unsigned long long count) { *counter = count; }
inline void publish_one_more(unsigned long long* counter) { ++*counter; }
inline unsigned long long observe(const volatile unsigned long long* counter) { return *counter; }
#endif
