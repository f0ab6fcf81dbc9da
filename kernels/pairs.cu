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

// At which byte of a chunk this lane finds the factors of its pair in each group of one side.
template <int GROUPS>
struct Side {
    unsigned first[GROUPS], second[GROUPS];

    __device__ Side(const Pair* pairs, int n_pairs) {
#pragma unroll
        for (int m = 0; m < GROUPS; m++) {
            const Pair pair = pairs[min(GROUP * m + lane_row(), n_pairs - 1)];
            first[m] = (pair.first * GROUP + lane_column()) * sizeof(Real);
            second[m] = (pair.second * GROUP + lane_column()) * sizeof(Real);
        }
    }

    __device__ static Two load(const Real* chunk, unsigned byte) {
        return *reinterpret_cast<const Two*>(reinterpret_cast<const char*>(chunk) + byte);
    }

    template <bool ADD>
    __device__ void form(Two (&products)[GROUPS], const Real* firsts, const Real* seconds) const {
#pragma unroll
        for (int m = 0; m < GROUPS; m++) {
            const Two a = load(firsts, first[m]), b = load(seconds, second[m]);
            products[m] = ADD ? Two{products[m].x + a.x * b.x, products[m].y + a.y * b.y}
                              : Two{a.x * b.x, a.y * b.y};
        }
    }
};

// One warp multiplies one tile over one split of the rows. It forms the pairs in registers,
// straight from the cached tape: they never touch memory, and no warp waits for another. Launch: a
// grid of (tiles / warps per block, splits, networks).
__global__ void __launch_bounds__(PRODUCT_THREADS, PRODUCT_BLOCKS) multiply_pairs(
    const Real* __restrict__ tapes,  // (networks, tape_chunks, n_features, 8)
    const int* __restrict__ table,   // The layout and the links.
    const int* __restrict__ pairs,   // The plan.
    const int* __restrict__ tiles,
    const double* __restrict__ where,  // (networks,), or null.
    Real* __restrict__ partials,       // (networks, splits, n_tiles, TILE_LEFT, TILE_RIGHT)
    int n_tiles, int n_chunks, int tape_chunks) {
    const long long network = blockIdx.z;
    const int index = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    if (index >= n_tiles || (where && !where[network])) return;
    const Layout layout = read_layout(table);
    const Tile tile = reinterpret_cast<const Tile*>(tiles)[index];
    const Side<LEFT_GROUPS> left(reinterpret_cast<const Pair*>(pairs) + tile.left, tile.n_left);
    const Side<RIGHT_GROUPS> right(reinterpret_cast<const Pair*>(pairs) + tile.right, tile.n_right);
    const int plane_size = layout.n_units * GROUP;
    const int begin = (long long)n_chunks * blockIdx.y / gridDim.y;
    const int end = (long long)n_chunks * (blockIdx.y + 1) / gridDim.y;

    WarpTile<LEFT_GROUPS, RIGHT_GROUPS> product;
    for (int repeat = 0; repeat < tile.repeats; repeat++) {
        const Real* chunk = tapes + (network * tape_chunks + begin) * layout.chunk_size();
        for (int i = begin; i < end; i++, chunk += layout.chunk_size()) {
            Two a[LEFT_GROUPS], b[RIGHT_GROUPS];
            left.form<false>(a, chunk + repeat * plane_size, chunk);
            right.form<false>(b, chunk + repeat * plane_size, chunk);
#pragma unroll 1
            for (int term = 1; term < tile.terms; term++)
                left.form<true>(a, chunk + term * plane_size, chunk + term * plane_size);
            product.add(a, b);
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
// Launch: a grid of (n_tiles * TILE_SIZE / threads, networks).
__global__ void scatter_tiles(
    const Real* __restrict__ partials,  // As multiply_pairs left them.
    const int* __restrict__ pairs,      // The plan.
    const int* __restrict__ tiles, const int* __restrict__ order,
    const double* __restrict__ where,          // (networks,), or null.
    double* __restrict__ vector,               // (networks, n_weights), or null.
    double* __restrict__ matrix,               // (networks, n_weights, n_weights), or null.
    int n_tiles, int n_splits, int n_weights,  // Or the vector's length, if that is alone.

    int add) {  // Earlier rows are already summed there.
    const long long network = blockIdx.y, entry = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (where && !where[network]) return;
    const Tile tile = reinterpret_cast<const Tile*>(tiles)[entry / TILE_SIZE];
    const int i = entry % TILE_SIZE / TILE_RIGHT, j = entry % TILE_RIGHT;
    if (i >= tile.n_left || j >= tile.n_right) return;
    const Pair left = reinterpret_cast<const Pair*>(pairs)[tile.left + i];
    const Pair right = reinterpret_cast<const Pair*>(pairs)[tile.right + j];

    double total = 0;
#pragma unroll 16
    for (int split = 0; split < n_splits; split++)
        total += partials[(network * n_splits + split) * n_tiles * TILE_SIZE + entry];

    auto store = [&](double& place) { place = add ? place + total : total; };
    auto store_entry = [&](int row, int column) {
        const int p = order[row], q = order[column];
        store(matrix[(network * n_weights + max(p, q)) * n_weights + min(p, q)]);
    };
    if (tile.destination == DESTINATION_VECTOR)
        store(vector[network * n_weights + order[left.row + right.row]]);
    else if (left.row + right.row >= left.column + right.column)
        store_entry(left.row + right.row, left.column + right.column);
    if (tile.destination == DESTINATION_MIRRORED && left.row != left.column &&
        right.row != right.column)
        store_entry(left.row + right.column, left.column + right.row);
}
