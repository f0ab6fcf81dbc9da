// The tape on the GPU. Layout and Link mirror TapeLayout and Link on the host, which also supplies
// the PLANE_, STAGE_ and DESTINATION_ constants.
//
// A network's tape is (n_chunks, n_features, 8): a chunk is 8 rows of data, so that a warp reads or
// writes 8 neighbouring features of a chunk in one contiguous piece.

#include "warp_tile.cuh"

struct Layout {
    int n_inputs, n_outputs, n_units, n_features, n_weights, n_layers, n_links, softmax;

    __device__ int first_output() const { return n_inputs + n_units - n_outputs; }
    __device__ int one() const { return n_features - 1; }
    __device__ int chunk_size() const { return n_features * GROUP; }
};

struct Link {
    int n_in, n_out, source, target, weights, biases;

    __device__ bool has_biases() const { return biases >= 0; }
};

// The host passes one table of integers: the layout, then the links.
__device__ inline Layout read_layout(const int* table) {
    return *reinterpret_cast<const Layout*>(table);
}

__device__ inline Link read_link(const int* table, int index) {
    return reinterpret_cast<const Link*>(table + sizeof(Layout) / sizeof(int))[index];
}

// A view of a tape, from some chunk on.
template <class T>
struct Tape {
    T* chunks;
    int chunk_size, n_units;

    __device__ Tape(T* tapes, const Layout& layout, long long first_chunk)
        : chunks(tapes + first_chunk * layout.chunk_size()),
          chunk_size(layout.chunk_size()),
          n_units(layout.n_units) {}

    __device__ T& operator()(int plane, int unit, int row) const {
        const unsigned r = row;
        return chunks[r / GROUP * chunk_size + (unit + plane * n_units) * GROUP + r % GROUP];
    }
};
