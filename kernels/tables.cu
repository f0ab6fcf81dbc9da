// Reductions of each network's table, in float64 and in a fixed order.

#include "warp_tile.cuh"

// NaN is passed over. Launch: a warp per network.
__global__ void find_largest(const double* __restrict__ vectors,  // (networks, length)
                             double* __restrict__ out,            // (networks,)
                             int length) {
    vectors += (long long)blockIdx.x * length;
    double peak = vectors[0];
    for (int i = threadIdx.x; i < length; i += WARP) peak = fmax(peak, vectors[i]);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        peak = fmax(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    if (threadIdx.x == 0) out[blockIdx.x] = peak;
}

// Launch: a grid of (columns, networks). Neighbouring blocks share their loads in the L2 cache.
template <class T>
__global__ void __launch_bounds__(1024)
    sum_columns(const T* __restrict__ tables,      // (networks, n_rows, columns)
                const double* __restrict__ where,  // (networks,)
                double* __restrict__ out,          // (networks, columns)
                int n_rows) {
    const long long network = blockIdx.y;
    if (!where[network]) return;
    double total = 0;
#pragma unroll 8
    for (int row = threadIdx.x; row < n_rows; row += blockDim.x)
        total += tables[(network * n_rows + row) * gridDim.x + blockIdx.x];
    total = block_sum(total);
    if (threadIdx.x == 0) out[network * gridDim.x + blockIdx.x] = total;
}

// Launch: a grid of (groups, networks).
__global__ void sum_groups(const double* __restrict__ vectors,  // (networks, length)
                           const int* __restrict__ groups,      // (length,)
                           double* __restrict__ out,            // (networks, groups)
                           int length) {
    const long long network = blockIdx.y;
    double total = 0;
    for (int i = threadIdx.x; i < length; i += blockDim.x)
        if (groups[i] == blockIdx.x) total += vectors[network * length + i];
    total = block_sum(total);
    if (threadIdx.x == 0) out[network * gridDim.x + blockIdx.x] = total;
}

// Launch: a thread per entry, in a grid of (blocks, networks).
__global__ void spread_groups(const double* __restrict__ values,  // (networks, n_groups)
                              const int* __restrict__ groups,     // (length,)
                              double* __restrict__ out,           // (networks, length)
                              int length, int n_groups) {
    const long long network = blockIdx.y, i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < length) out[network * length + i] = values[network * n_groups + groups[i]];
}

// matrix += factor table^T table, in the lower triangle.
// Launch: a grid of (tiles, tiles, networks), for tiles of 16 x 16. The warps share out the rows.
__global__ void __launch_bounds__(GRAM_WARPS* WARP)
    add_gram(const double* __restrict__ tables,   // (networks, n_rows, size)
             const double* __restrict__ factors,  // (networks,)
             double* __restrict__ matrix,         // (networks, size, size)
             int n_rows, int size, int slice) {
    constexpr int SIDE = 2 * GROUP;
    __shared__ double shares[GRAM_WARPS][SIDE * SIDE];
    const long long network = blockIdx.z;
    const int across = slice + blockIdx.x;
    if (across > blockIdx.y || !factors[network]) return;
    const int warp = threadIdx.x / WARP, top = blockIdx.y * SIDE, left = across * SIDE;
    const int first = (long long)n_rows * warp / GRAM_WARPS;
    const int depth = (long long)n_rows * (warp + 1) / GRAM_WARPS - first;
    tables += (network * n_rows + first) * size;

    // Columns past the last repeat it, and are never stored.
    auto columns_from = [&](int corner) {
        return [=](int group, int k) {
            return tables[(long long)k * size + min(corner + GROUP * group + lane_row(), size - 1)];
        };
    };
    WarpTile<2, 2> tile;
    tile.add_product(depth, columns_from(top), columns_from(left));
    tile.for_each(
        [&](int i, int j, int m, int n, int h) { shares[warp][i * SIDE + j] = tile.sum[m][n][h]; });
    __syncthreads();

    for (int entry = threadIdx.x; entry < SIDE * SIDE; entry += blockDim.x) {
        const int row = top + entry / SIDE, column = left + entry % SIDE;
        double total = 0;
        for (int other = 0; other < GRAM_WARPS; other++) total += shares[other][entry];
        if (row < size && column <= row)
            matrix[(network * size + row) * size + column] += factors[network] * total;
    }
}
