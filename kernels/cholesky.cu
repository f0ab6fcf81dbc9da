// Damped Cholesky factorisations and solves, in float64, for many networks at once.
//
// At a few thousand weights a factorisation costs latency, not arithmetic. So `factorise` is one
// launch, in which tiles start as soon as their inputs are ready, and it inverts the factor on the
// idle multiprocessors meanwhile: a solve is then two matrix-vector products, with no serial sweep.
// A pivot that is not positive turns the results into NaN.

#include "counters.cuh"
#include "warp_tile.cuh"

constexpr int TILE = 32;

// One network's matrix + damping I + diag(ridge), masked, and extended by the identity.
struct Damped {
    const double *matrix, *ridge, *mask;
    double damping;
    int size;

    __device__ Damped(const double* matrices, const double* dampings, const double* ridges,
                      const double* masks, int size, long long network)
        : matrix(matrices + network * size * size),
          ridge(ridges ? ridges + network * size : nullptr),
          mask(masks ? masks + network * size : nullptr),
          damping(dampings[network]),
          size(size) {}

    // Without branches, so that a thread's loads are all in flight together.
    __device__ double operator()(int row, int column) const {
        const int i = min(row, size - 1), j = min(column, i);
        const double entry = matrix[(long long)i * size + j] * (mask ? mask[i] * mask[j] : 1.0);
        const double added = damping + (ridge ? ridge[i] : 0.0);
        return i != row || j != column ? row == column : i == j ? entry + added : entry;
    }
};

// Loads that skip the L1 cache, which does not see other blocks' stores.
__device__ inline Two load_shared_result(const double* address) {
    const double2 value = __ldcg(reinterpret_cast<const double2*>(address));
    return {value.x, value.y};
}

#ifdef __CUDA_ARCH__
// Good to 2^-20. Division would add a branch for special cases to the longest chain.
__device__ inline double rough_reciprocal(double x) {
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
}
#else
inline double rough_reciprocal(double x) { return (1 + 0x1p-20) / x; }
#endif

__device__ inline double reciprocal(double x) {
    const double guess = rough_reciprocal(x), error = fma(-x, guess, 1.0);
    return fma(guess, fma(error, error, error), guess);  // The error is now cubed.
}

// F holds L under the diagonal tiles, and X = L^-T on and above them. Both follow one rule,
//     F_ij = (B_ij - sum over k < j of F_ik L_jk^T) L_jj^-T,    with B = A below and B = I above,
// where X's sum starts at k = i. A block computes one F_ij. It factorises the diagonal tile for
// itself, which costs less than waiting for a neighbour to publish it.
//
// Blocks draw tickets, column by column, and wait only for earlier tickets: so they cannot
// deadlock, in whatever order they are scheduled. The counters only grow, and need no reset between
// runs. Launch: networks * tiles^2 blocks, at once or in slices, of 4 warps; two hold the diagonal
// tile, and two F_ij.
__global__ void __launch_bounds__(4 * WARP) factorise(
    const double* __restrict__ matrices,  // (networks, size, size): the lower triangle is read.
    const double* __restrict__ dampings,  // (networks,)
    const double* __restrict__ ridges,    // (networks, size), or null.
    const double* __restrict__ masks,     // (networks, size), or null.
    const double* __restrict__ where,     // (networks,)
    double* factors,                      // F: (networks, padded, padded)
    double* __restrict__ inverses,        // L^-1, the same shape.
    unsigned long long* counters,         // Tickets drawn, then the progress of each row of tiles.
    int size, int n_networks) {
    __shared__ unsigned long long ticket;
    __shared__ int finished_columns;
    // Both are padded against bank conflicts.
    __shared__ Two staged[2 * TILE][(TILE + GROUP) / 2];
    __shared__ double panel[TILE][2 * TILE + 1];  // [column][row]
    __shared__ double scales[TILE];
    if (threadIdx.x == 0) ticket = atomicAdd(counters, 1ull);
    __syncthreads();

    const int n_tiles = (size + TILE - 1) / TILE, padded = n_tiles * TILE;
    const unsigned n_tasks = n_networks * n_tiles * n_tiles;
    const unsigned long long earlier_runs = ticket / n_tasks;
    const int task = ticket - earlier_runs * n_tasks;
    const long long network = task % n_networks;
    if (!where[network]) return;
    const int j = task / n_networks / n_tiles;
    const int i = (task / n_networks + j + 1) % n_tiles;  // The next column waits on j + 1 first.
    unsigned long long* progress = counters + 1 + network * n_tiles;
    double* factor = factors + network * padded * padded;

    const int warp = threadIdx.x / WARP;
    const bool on_diagonal = warp < 2;
    const int tile_row = on_diagonal ? j : i, first_row = tile_row * TILE + warp % 2 * 2 * GROUP;
    const bool inverse = !on_diagonal && i <= j;

    // The tile is held negated, since products can only be added.
    const Damped damped(matrices, dampings, ridges, masks, size, network);
    WarpTile<2, TILE / GROUP> tile;
    tile.for_each([&](int r, int c, int m, int n, int h) {
        const int row = first_row + r, column = j * TILE + c;
        const double entry = damped(row, column);
        tile.sum[m][n][h] = -(inverse ? double(row == column) : entry);
    });

    // Row j of F and row i pass through shared memory a tile at a time, since all warps need both.
    constexpr int PER_THREAD = TILE * TILE / (4 * WARP);  // Twos, from the two tiles.
    Two fetched[PER_THREAD];
    const int fetch_row = threadIdx.x / (TILE / 2), fetch_column = threadIdx.x % (TILE / 2) * 2;
    auto fetch = [&](int k) {
#pragma unroll
        for (int n = 0; n < PER_THREAD; n++) {
            const int row = (n < PER_THREAD / 2 ? j : i - 1) * TILE + n * GROUP + fetch_row;
            fetched[n] =
                load_shared_result(factor + (long long)row * padded + k * TILE + fetch_column);
        }
    };
    for (int k = 0, n_ready = 0; k < j; k++) {
        if (k == n_ready) {
            if (warp ==
                0) {  // Even lanes watch one row, and odd lanes the other, in a single load.
                unsigned long long count;
                do count = observe(progress + (threadIdx.x % 2 ? j : i));
                while (count <= earlier_runs * n_tiles + k);
                count = min(count, __shfl_xor_sync(ALL_LANES, count, 1));
                if (threadIdx.x == 0) finished_columns = count - earlier_runs * n_tiles;
            }
            __syncthreads();
            n_ready = min(finished_columns, j);
            fetch(k);
        }
#pragma unroll
        for (int n = 0; n < PER_THREAD; n++)
            staged[n * GROUP + fetch_row][fetch_column / 2] = fetched[n];
        __syncthreads();
        if (k + 1 < n_ready) fetch(k + 1);
        if (!inverse || k >= i) {
            auto operand = [&](int group, int step) {
                return staged[group * GROUP + lane_row()][(step + lane_column()) / 2];
            };
#pragma unroll
            for (int step = 0; step < TILE; step += GROUP)
                tile.add({operand(2 * warp, step), operand(2 * warp + 1, step)},
                         {operand(0, step), operand(1, step), operand(2, step), operand(3, step)});
        }
        __syncthreads();
    }

    // Eliminate the 64 x 32 panel column by column. The square roots can wait until the end.
    // After each group of columns the rest move left, so that one short loop serves for them all.
    const int panel_row = warp * 2 * GROUP + lane_row();
#pragma unroll 1
    for (int first = 0; first < TILE; first += GROUP) {
#pragma unroll
        for (int c = 0; c < GROUP; c++) {
            double* column = panel[first + c];
            if (lane_column() == c / 2 * 2)
#pragma unroll
                for (int m = 0; m < 2; m++) column[panel_row + m * GROUP] = -tile.sum[m][0][c % 2];
            __syncthreads();
            const double scale = reciprocal(column[first + c]);
            tile.for_each([&](int, int offset, int m, int n, int h) {
                tile.sum[m][n][h] += column[panel_row + m * GROUP] * scale * column[first + offset];
            });
        }
        tile.for_each([&](int, int, int m, int n, int h) {
            if (n > 0) tile.sum[m][n - 1][h] = tile.sum[m][n][h];
        });
    }
    if (threadIdx.x < TILE) scales[threadIdx.x] = rsqrt(panel[threadIdx.x][threadIdx.x]);
    __syncthreads();

    const int lane = threadIdx.x % WARP;
    for (int r = warp; r < TILE; r += 4)
        factor[(long long)(i * TILE + r) * padded + j * TILE + lane] =
            panel[lane][TILE + r] * scales[lane];
    __syncthreads();
    if (threadIdx.x == 0) publish(progress + i, earlier_runs * n_tiles + j + 1);
    if (i <= j)
        for (int c = warp; c < TILE; c += 4)
            inverses[(network * padded + j * TILE + c) * padded + i * TILE + lane] =
                panel[c][TILE + lane] * scales[c];
}

// out = (one triangle of a matrix) vector; with no vector, each row times itself.
// Launch: a warp per row, in a grid of (rows, networks).
__global__ void multiply_triangle(
    const double* __restrict__ matrices,  // (networks, padded, padded)
    const double* __restrict__ vectors,   // (networks, size), or null.
    const double* __restrict__ where,     // (networks,)
    double* __restrict__ out,             // (networks, size)
    int size, int padded, int upper) {
    const long long network = blockIdx.y;
    const int row = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    if (row >= size || !where[network]) return;
    const double* entries = matrices + (network * padded + row) * padded;
    const int end = upper ? size : row + 1;
    const double* vector = vectors ? vectors + network * size : entries;
    double total = 0;
#pragma unroll 16
    for (int k = (upper ? row : 0) + threadIdx.x % WARP; k < end; k += WARP)
        total += entries[k] * vector[k];
    total = warp_sum(total);
    if (threadIdx.x % WARP == 0) out[network * size + row] = total;
}

// Write the damped matrix's lower triangle column by column, for cuSOLVER.
// Launch: a grid of (size, networks).
__global__ void write_damped(const double* __restrict__ matrices,
                             const double* __restrict__ dampings, const double* __restrict__ ridges,
                             const double* __restrict__ masks, const double* __restrict__ where,
                             double* __restrict__ out, int size) {
    const long long network = blockIdx.y;
    const Damped damped(matrices, dampings, ridges, masks, size, network);
    const int column = blockIdx.x;
    for (int row = column + threadIdx.x; row < size; row += blockDim.x)
        out[(network * size + column) * size + row] =
            where[network] ? damped(row, column) : row == column;
}

// Copy cuSOLVER's solutions, or NaN where it met a bad pivot. Launch: a block per network.
__global__ void accept_solutions(const double* __restrict__ solutions,
                                 const int* __restrict__ failures, const double* __restrict__ where,
                                 double* __restrict__ out, int size) {
    const long long network = blockIdx.x;
    if (!where[network]) return;
    for (int i = threadIdx.x; i < size; i += blockDim.x)
        out[network * size + i] = failures[network] ? nan("") : solutions[network * size + i];
}
