// The matrix product under every kernel: one warp accumulates C += A B^T in registers.
//
// Lane 4 g + t owns row g of every group of 8 rows of A and of B, and of those rows two of every 8
// columns. Which two does not matter, so long as A and B agree. Of C it owns row g and columns
// 2 t and 2 t + 1 of every 8 x 8 block. This is the layout of the tensor cores' mma instruction.

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int WARP = 32;
constexpr int GROUP = 8;

struct alignas(2 * sizeof(Real)) Two {
    Real x, y;
};

__device__ inline int lane_row() { return threadIdx.x % WARP / 4; }
__device__ inline int lane_column() { return threadIdx.x % 4 * 2; }

template <class T>
__device__ inline T warp_sum(T value) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// The sum over a block of whole warps, in a fixed order, valid in thread 0.
__device__ inline double block_sum(double value) {
    __shared__ double warp_sums[WARP];
    value = warp_sum(value);
    __syncthreads();  // A call just before this one may still be reading.
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    if (threadIdx.x >= WARP) return 0;
    return warp_sum(threadIdx.x < blockDim.x / WARP ? warp_sums[threadIdx.x] : 0.0);
}

#if __CUDA_ARCH__ >= 800
// Two groups of A by one of B, on the tensor cores.
__device__ inline void multiply_groups(double (&upper)[2], double (&lower)[2], double a0, double a1,
                                       double a2, double a3, double b0, double b1) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
        : "d"(a0), "d"(a1), "d"(a2), "d"(a3), "d"(b0), "d"(b1));
#else
    auto mma = [](double (&c)[2], double a, double b) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(c[0]), "+d"(c[1])
            : "d"(a), "d"(b));
    };
    mma(upper, a0, b0);
    mma(lower, a1, b0);
    mma(upper, a2, b1);
    mma(lower, a3, b1);
#endif
}

// Tensor cores keep 11 bits of a float, so each is split in two and three products restore float32
// accuracy. They also truncate as they add, so the long sum is kept outside them.
__device__ inline void multiply_groups(float (&upper)[2], float (&lower)[2], float a0, float a1,
                                       float a2, float a3, float b0, float b1) {
    auto high = [](float x) { return (__float_as_uint(x) + 0x1000u) & 0xffffe000u; };
    auto low = [&](float x) { return __float_as_uint(x - __uint_as_float(high(x))); };
    float c[4] = {};
    auto mma = [&](auto a_part, auto b_part) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
            "{%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a_part(a0)), "r"(a_part(a1)), "r"(a_part(a2)), "r"(a_part(a3)), "r"(b_part(b0)),
              "r"(b_part(b1)));
    };
    mma(low, high);
    mma(high, low);
    mma(high, high);
    upper[0] += c[0], upper[1] += c[1], lower[0] += c[2], lower[1] += c[3];
}
#endif

// C is M x N groups; M is even. Every lane of the warp must make every call.
template <int M, int N>
struct WarpTile {
    Real sum[M][N][2] = {};

    // Add the product over 8 columns, given this lane's share of A and of B.
    __device__ void add(const Two (&a)[M], const Two (&b)[N]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
        for (int n = 0; n < N; n++)
#pragma unroll
            for (int m = 0; m < M; m += 2)
                multiply_groups(sum[m][n], sum[m + 1][n], a[m].x, a[m + 1].x, a[m].y, a[m + 1].y,
                                b[n].x, b[n].y);
#else
        // A lane's sums need other lanes' rows, which it fetches one column at a time.
        auto add_column = [&](int t, auto part) {
            Real left[M];
#pragma unroll
            for (int m = 0; m < M; m++)
                left[m] = __shfl_sync(ALL_LANES, part(a[m]), 4 * lane_row() + t);
#pragma unroll
            for (int n = 0; n < 2 * N; n++) {
                const int row = lane_column() + n % 2;
                const Real right = __shfl_sync(ALL_LANES, part(b[n / 2]), 4 * row + t);
#pragma unroll
                for (int m = 0; m < M; m++) sum[m][n / 2][n % 2] += left[m] * right;
            }
        };
#pragma unroll 1
        for (int t = 0; t < 4; t++) add_column(t, [](Two pair) { return pair.x; });
#pragma unroll 1
        for (int t = 0; t < 4; t++) add_column(t, [](Two pair) { return pair.y; });
#endif
    }

    // Add the product over `depth` columns. a(m, k) is column k of this lane's row in group m.
    // The loads of AHEAD steps are in flight together, since their latency is the cost.
    template <int AHEAD = 4, class A, class B>
    __device__ void add_product(int depth, A a, B b) {
#pragma unroll AHEAD
        for (int start = 0; start < depth; start += GROUP) {
            const int k = start + threadIdx.x % 4;
            auto share = [&](auto entry, int group) {
                return Two{k < depth ? entry(group, k) : Real(0),
                           k + 4 < depth ? entry(group, k + 4) : Real(0)};
            };
            Two left[M], right[N];
#pragma unroll
            for (int m = 0; m < M; m++) left[m] = share(a, m);
#pragma unroll
            for (int n = 0; n < N; n++) right[n] = share(b, n);
            add(left, right);
        }
    }

    // Call visit(row, column, m, n, h) for each entry sum[m][n][h] that this lane owns.
    template <class Visit>
    __device__ static void for_each(Visit visit) {
#pragma unroll
        for (int m = 0; m < M; m++)
#pragma unroll
            for (int n = 0; n < N; n++)
#pragma unroll
                for (int h = 0; h < 2; h++)
                    visit(GROUP * m + lane_row(), GROUP * n + lane_column() + h, m, n, h);
    }
};
