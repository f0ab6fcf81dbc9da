#include "tape.cuh"

// The explicit Jacobian: each entry is a Marquardt sensitivity times an activation.
// Launch: a grid of (rows on the tape, networks). Threads run along a row of J, so stores coalesce.
__global__ void write_jacobian(
    const Real* __restrict__ tapes,  // (networks, tape_chunks, n_features, 8)
    const int* __restrict__ table,   // The layout and the links.
    Real* __restrict__ jacobian,     // (networks, n_rows, n_outputs, n_weights)
    int n_rows, int first_row, int tape_chunks) {
    const long long network = blockIdx.y;
    const Layout layout = read_layout(table);
    const Tape<const Real> tape(tapes, layout, network * tape_chunks + blockIdx.x / GROUP);
    const int row = blockIdx.x % GROUP;
    Real* out = jacobian +
                (network * n_rows + first_row + blockIdx.x) * layout.n_outputs * layout.n_weights;
    for (int output = 0; output < layout.n_outputs; output++, out += layout.n_weights)
        for (int index = 0; index < layout.n_links; index++) {
            const Link link = read_link(table, index);
            auto sensitivity = [&](int j) {
                return tape(PLANE_SENSITIVITY + output, link.target + j, row);
            };
            for (int i = threadIdx.x; i < link.n_out * link.n_in; i += blockDim.x)
                out[link.weights + i] = sensitivity(i / link.n_in) *
                                        tape(PLANE_VALUE, link.source + i % link.n_in, row);
            if (link.has_biases())
                for (int j = threadIdx.x; j < link.n_out; j += blockDim.x)
                    out[link.biases + j] = sensitivity(j);
        }
}
