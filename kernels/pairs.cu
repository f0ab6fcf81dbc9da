// The gradient and the normal equations, as products of pairs of tape features. The host's plan
// (backends/pairs.py) explains the method, and defines Pair and Tile.

#include "tape.cuh"

struct alignas(16) Pair {
    int first, second, row, column;
};

struct Tile {
    int left, n_left, right, n_right, terms, repeats, destination;
};

constexpr int LEFT_GROUPS = TILE_LEFT / GROUP, RIGHT_GROUPS = TILE_RIGHT / GROUP;
constexpr int TILE_SIZE = TILE_LEFT * TILE_RIGHT;
// In float64 few warps fit, so each loads its next chunk during a product. In float32, those
// registers do more good as further warps.
constexpr bool LOAD_EARLY = sizeof(Real) == 8;
#if __CUDA_ARCH__ >= 900
constexpr int RESIDENT_BLOCKS = PRODUCT_BLOCKS;
#else
constexpr int RESIDENT_BLOCKS = 2;  // With the registers of three, it would spill.
#endif
constexpr int LINE_BYTES = 128, CHUNKS_AHEAD = 3;

__device__ inline void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Sum the pairs that have a term for each output, once, for all the tiles that use them.
// Launch: a grid of (chunks, networks). A block keeps its chunk's sensitivities in cache.
__global__ void sum_terms(const Real* __restrict__ tapes,  // (networks, tape_chunks, n_features, 8)
                          const int* __restrict__ table,   // The layout and the links.
                          const int* __restrict__ features,  // (n_summed, 2)
                          const double* __restrict__ where,  // (networks,), or null.
                          Real* __restrict__ summed,  // (networks, summed_chunks, n_summed, 8)
                          int n_summed, int first_chunk, int tape_chunks, int summed_chunks,
                          int slice) {
    const long long network = blockIdx.y, chunk = slice + blockIdx.x;
    if (where && !where[network]) return;
    const Layout layout = read_layout(table);
    const Tape<const Real> tape(tapes, layout, network * tape_chunks + first_chunk + chunk);
    Two* out =
        reinterpret_cast<Two*>(summed + (network * summed_chunks + chunk) * n_summed * GROUP);
    for (int i = threadIdx.x; i < n_summed * 4; i += blockDim.x) {
        const int first = features[i / 4 * 2], second = features[i / 4 * 2 + 1];
        Two total = {};
#pragma unroll 4
        for (int term = 0; term < layout.n_outputs; term++) {
            const Two a = reinterpret_cast<const Two&>(tape(term, first, lane_column()));
            const Two b = reinterpret_cast<const Two&>(tape(term, second, lane_column()));
            total = {total.x + a.x * b.x, total.y + a.y * b.y};
        }
        out[i] = total;
    }
}

// This lane's pair in each group of one side of a tile.
template <int GROUPS>
struct Side {
    unsigned first[GROUPS], second[GROUPS];  // Bytes into a chunk.
    Two a[GROUPS], b[GROUPS];

    __device__ Side(const Pair* pairs, int n_pairs) {
#pragma unroll
        for (int m = 0; m < GROUPS; m++) {
            const Pair pair = pairs[min(GROUP * m + lane_row(), n_pairs - 1)];
            first[m] = (pair.first * GROUP + lane_column()) * sizeof(Real);
            second[m] = (pair.second * GROUP + lane_column()) * sizeof(Real);
        }
    }

    __device__ void load(const char* firsts, const char* seconds) {
#pragma unroll
        for (int m = 0; m < GROUPS; m++) {
            a[m] = *reinterpret_cast<const Two*>(firsts + first[m]);
            b[m] = *reinterpret_cast<const Two*>(seconds + second[m]);
        }
    }

    __device__ void multiply(Two (&products)[GROUPS]) const {
#pragma unroll
        for (int m = 0; m < GROUPS; m++) products[m] = {a[m].x * b[m].x, a[m].y * b[m].y};
    }
};

// One warp multiplies one tile over one split of the rows. It forms the pairs in registers,
// straight from the cached tape, so that no warp waits for another. A left side of several terms
// takes its first factors from `summed`, and its second are 1. Launch: a grid of (tiles / warps per
// block, splits, networks).
__global__ void __launch_bounds__(PRODUCT_THREADS, RESIDENT_BLOCKS) multiply_pairs(
    const Real* __restrict__ tapes,   // (networks, tape_chunks, n_features, 8)
    const Real* __restrict__ summed,  // As sum_terms left it, or null.
    const int* __restrict__ table,    // The layout and the links.
    const int* __restrict__ pairs,    // The plan.
    const int* __restrict__ tiles,
    const double* __restrict__ where,  // (networks,), or null.
    Real* __restrict__ partials,       // (networks, splits, n_tiles, TILE_LEFT, TILE_RIGHT)
    int n_tiles, int n_chunks, int n_summed, int first_chunk, int tape_chunks, int summed_chunks,
    int slice) {
    const long long network = blockIdx.z;
    const int thread = (slice + blockIdx.x) * blockDim.x + threadIdx.x, index = thread / WARP;
    if (index >= n_tiles || (where && !where[network])) return;
    const Layout layout = read_layout(table);
    const Tile tile = reinterpret_cast<const Tile*>(tiles)[index];
    Side<LEFT_GROUPS> left(reinterpret_cast<const Pair*>(pairs) + tile.left, tile.n_left);
    Side<RIGHT_GROUPS> right(reinterpret_cast<const Pair*>(pairs) + tile.right, tile.n_right);
    const int begin = (long long)n_chunks * blockIdx.y / gridDim.y;
    const int end = (long long)n_chunks * (blockIdx.y + 1) / gridDim.y;
    constexpr int FEATURE_BYTES = GROUP * sizeof(Real);
    const unsigned chunk_bytes = layout.n_features * FEATURE_BYTES;
    const unsigned left_bytes = tile.terms > 1 ? n_summed * FEATURE_BYTES : chunk_bytes;

    // Between them, the threads ask for the values and the first sensitivities of a later chunk.
    const int n_values = layout.n_inputs + layout.n_units;
    int wanted = thread * (LINE_BYTES / FEATURE_BYTES) % (n_values + layout.n_units);
    if (wanted >= n_values)
        wanted = min(wanted + (PLANE_SENSITIVITY - 1) * layout.n_units, layout.one());

    WarpTile<LEFT_GROUPS, RIGHT_GROUPS> product;
    for (int repeat = 0; repeat < tile.repeats && begin < end; repeat++) {
        const unsigned shift = repeat * layout.n_units * FEATURE_BYTES;
        const char* chunk = reinterpret_cast<const char*>(tapes) +
                            (network * tape_chunks + first_chunk + begin) * chunk_bytes;
        const char* left_firsts = tile.terms > 1
                                      ? reinterpret_cast<const char*>(summed) +
                                            (network * summed_chunks + begin) * left_bytes
                                      : chunk + shift;
        left.load(left_firsts, chunk), right.load(chunk + shift, chunk);
        for (int n_later = end - begin - 1; n_later >= 0; n_later--) {
            Two a[LEFT_GROUPS], b[RIGHT_GROUPS];
            left.multiply(a), right.multiply(b);
            if (n_later > CHUNKS_AHEAD)
                prefetch(chunk + (CHUNKS_AHEAD + 1LL) * chunk_bytes + wanted * FEATURE_BYTES);
            if (n_later > 0) chunk += chunk_bytes, left_firsts += left_bytes;
            if (!LOAD_EARLY) product.add(a, b);
            left.load(left_firsts, chunk), right.load(chunk + shift, chunk);
            if (LOAD_EARLY) product.add(a, b);
        }
    }
    Real* out = partials + ((network * gridDim.y + blockIdx.y) * n_tiles + index) * TILE_SIZE;
    product.for_each([&](int i, int j, int m, int n, int h) {
        if (h == 0 && i < tile.n_left && j < tile.n_right)
            *reinterpret_cast<Two*>(out + i * TILE_RIGHT + j) = {product.sum[m][n][0],
                                                                 product.sum[m][n][1]};
    });
}

// Sum the splits, in float64 and in a fixed order, and put each entry in its place.
// Launch: a grid of (n_tiles * TILE_SIZE * ways / threads, networks); `ways` lanes share an entry.
__global__ void scatter_tiles(const Real* __restrict__ partials,  // As multiply_pairs left them.
                              const int* __restrict__ pairs,      // The plan.
                              const int* __restrict__ tiles, const int* __restrict__ order,
                              const double* __restrict__ where,  // (networks,), or null.
                              double* __restrict__ vector,       // (networks, length)
                              double* __restrict__ matrix,  // (networks, length, length), or null.
                              int n_tiles, int n_splits, int ways, int length,
                              int add) {  // Earlier rows are already summed there.
    const long long network = blockIdx.y;
    const long long entry = (long long)blockIdx.x * (blockDim.x / ways) + threadIdx.x / ways;
    if (where && !where[network]) return;
    const Tile tile = reinterpret_cast<const Tile*>(tiles)[entry / TILE_SIZE];
    const int i = entry % TILE_SIZE / TILE_RIGHT, j = entry % TILE_RIGHT, way = threadIdx.x % ways;
    const bool real = i < tile.n_left && j < tile.n_right;

    double total = 0;
#pragma unroll 16
    for (int split = way; split < (real ? n_splits : 0); split += ways)
        total += partials[(network * n_splits + split) * n_tiles * TILE_SIZE + entry];
    for (int distance = 1; distance < ways; distance *= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (!real || way > 0) return;

    const Pair left = reinterpret_cast<const Pair*>(pairs)[tile.left + i];
    const Pair right = reinterpret_cast<const Pair*>(pairs)[tile.right + j];
    auto store = [&](double& place) { place = add ? place + total : total; };
    auto store_entry = [&](int row, int column) {
        const int p = order[row], q = order[column];
        store(matrix[(network * length + max(p, q)) * length + min(p, q)]);
    };
    if (tile.destination == DESTINATION_VECTOR)
        store(vector[network * length + order[left.row + right.row]]);
    else if (left.row + right.row >= left.column + right.column)
        store_entry(left.row + right.row, left.column + right.column);
    if (tile.destination == DESTINATION_MIRRORED && left.row != left.column &&
        right.row != right.column)
        store_entry(left.row + right.column, left.column + right.row);
}
