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

// The outputs' derivatives by the inputs: the sensitivities, taken one step further back through
// the first layer and the shortcut.
// Launch: a grid of (chunks on the tape, networks). Threads run along the inputs, so the weights'
// loads and the stores coalesce.
__global__ void write_input_jacobian(
    const Real* __restrict__ tapes,    // (networks, tape_chunks, n_features, 8)
    const int* __restrict__ table,     // The layout and the links.
    const Real* __restrict__ weights,  // (networks, n_weights)
    Real* __restrict__ jacobian,       // (networks, n_rows, n_outputs, n_inputs)
    int n_rows, int first_row, int tape_chunks, int slice) {
    const long long network = blockIdx.y;
    const Layout layout = read_layout(table);
    const int chunk = slice + blockIdx.x;
    const Tape<const Real> tape(tapes, layout, network * tape_chunks + chunk);
    const int start = first_row + chunk * GROUP, width = layout.n_outputs * layout.n_inputs;
    for (int entry = threadIdx.x; entry < min(GROUP, n_rows - start) * width; entry += blockDim.x) {
        const int row = entry / width, output = entry % width / layout.n_inputs;
        Real total = 0;
        for (int index = 0; index < layout.n_links; index += layout.n_layers) {
            const Link link = read_link(table, index);
            const Real* column =
                weights + network * layout.n_weights + link.weights + entry % layout.n_inputs;
            for (int j = 0; j < link.n_out; j++)
                total +=
                    column[j * link.n_in] * tape(PLANE_SENSITIVITY + output, link.target + j, row);
        }
        jacobian[(network * n_rows + start) * width + entry] = total;
    }
}
