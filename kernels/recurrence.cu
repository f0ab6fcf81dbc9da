// The closed loop: a network with linear outputs, some of whose inputs are its earlier outputs.
// The host's Feedback (backends/feedback.py) explains taps, windows and ages.
//
// Only run_freely and carry_derivatives go through time in order, and each does so for all windows
// at once. Derivatives lie in a ring of rows, so that a pass can read the end of the one before.

#include "row_block.cuh"

struct Tap {
    int input, output, lag;
};

// Each window takes its steps from `first_step` to `end_step`; the outputs are all the state.
// Launch: a grid of (teams, networks). A team takes every gridDim.x-th window; a thread, a unit.
__global__ void __launch_bounds__(512, 1)
    run_freely(const int* __restrict__ table,     // The layout and the links.
               const Real* __restrict__ weights,  // (networks, n_weights)
               const Real* __restrict__ inputs,   // (n_rows, n_inputs)
               const int* __restrict__ taps,      // (n_taps, 3)
               const int* __restrict__ edges,     // (n_windows + 1,)
               const double* __restrict__ where,  // (networks,), or null.
               Real* scratch,                     // (networks, teams, inputs + units)
               Real* outputs,                     // (networks, n_rows, n_outputs)
               int n_rows, int n_taps, int n_windows, int first_step, int end_step) {
    const long long network = blockIdx.y;
    if (where && !where[network]) return;
    const Layout layout = read_layout(table);
    Real* values =
        scratch + (network * gridDim.x + blockIdx.x) * (layout.n_inputs + layout.n_units);
    weights += network * layout.n_weights, outputs += network * n_rows * layout.n_outputs;
    auto add_link = [&](const Link& link, int j, Real total) {
        const Real* row = weights + link.weights + j * link.n_in;
        for (int i = 0; i < link.n_in; i++) total += row[i] * values[link.source + i];
        return total;
    };

    for (int window = blockIdx.x; window < n_windows; window += gridDim.x) {
        const long long start = edges[window];
        const long long stop = start + min(edges[window + 1] - edges[window], end_step);
        for (long long n = start + first_step; n < stop; n++) {
            for (int i = threadIdx.x; i < layout.n_inputs; i += blockDim.x)
                values[i] = inputs[n * layout.n_inputs + i];
            __syncthreads();
            for (int i = threadIdx.x; i < n_taps; i += blockDim.x) {
                const Tap tap = reinterpret_cast<const Tap*>(taps)[i];
                if (n - tap.lag >= start)
                    values[tap.input] = outputs[(n - tap.lag) * layout.n_outputs + tap.output];
            }
            __syncthreads();
            for (int layer = 0; layer < layout.n_layers; layer++) {
                const Link link = read_link(table, layer);
                for (int j = threadIdx.x; j < link.n_out; j += blockDim.x) {
                    const Real v = add_link(link, j, weights[link.biases + j]);
                    if (layer < layout.n_layers - 1)
                        values[link.target + j] = hidden_formula(layer, v).values[0];
                    else if (layout.n_links > layout.n_layers)
                        outputs[n * layout.n_outputs + j] =
                            add_link(read_link(table, layout.n_layers), j, v);
                    else
                        outputs[n * layout.n_outputs + j] = v;
                }
                __syncthreads();
            }
        }
    }
}

// The loss, and each output's residual and gain: the residual's derivative by the output.
// Launch: a grid of (n_rows * n_outputs / threads, networks).
__global__ void weigh_errors(
    const Real* __restrict__ outputs,         // (networks, n_rows, n_outputs)
    const Real* __restrict__ targets,         // (n_rows, n_outputs)
    const Real* __restrict__ row_weights,     // (networks or 1, n_rows), or null.
    const Real* __restrict__ output_weights,  // (networks or 1, n_rows or 1, n_outputs), or null.
    const double* __restrict__ where,         // (networks,), or null.
    double* __restrict__ losses,              // (networks, blocks)
    Real* __restrict__ terms,                 // (networks, n_rows, n_outputs, 2), or null.
    int n_rows, int n_outputs, int row_weight_stride, int output_table_stride,
    int output_weight_stride) {
    const long long network = blockIdx.y, n_entries = (long long)n_rows * n_outputs;
    if (where && !where[network]) return;
    const Targets wanted{targets, row_weights ? row_weights + network * row_weight_stride : nullptr,
                         output_weights ? output_weights + network * output_table_stride : nullptr,
                         output_weight_stride};
    const long long entry = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    double total = 0;
    if (entry < n_entries) {
        const Real y = outputs[network * n_entries + entry];
        const Real weight = wanted.weight(entry / n_outputs, entry % n_outputs);
        const auto [loss, residual, gain, bend] =
            loss_formula(y, y, Real(1), Real(0), targets[entry], weight).values;
        if (terms) reinterpret_cast<Two*>(terms)[network * n_entries + entry] = {residual, gain};
        total = loss;
    }
    total = block_sum(total);
    if (threadIdx.x == 0) losses[network * gridDim.x + blockIdx.x] = total;
}

// The static forward pass and sensitivities at the inputs that the free run met, for jacobian.cu.
// Launch: a grid of (chunks in the pass, networks); a block is one team.
__global__ void __launch_bounds__(512, 1)
    linearise_steps(Real* tapes,                       // (networks, tape_chunks, n_features, 8)
                    const int* __restrict__ table,     // The layout and the links.
                    const Real* __restrict__ weights,  // (networks, n_weights)
                    const Real* __restrict__ inputs,   // (n_rows, n_inputs)
                    const Real* __restrict__ outputs,  // (networks, n_rows, n_outputs)
                    const int* __restrict__ taps,      // (n_taps, 3)
                    const int* __restrict__ ages,      // (n_rows,)
                    const double* __restrict__ where,  // (networks,), or null.
                    int n_rows, int n_taps, int first_row, int tape_chunks, int slice) {
    const long long network = blockIdx.y, chunk = slice + blockIdx.x;
    const long long first = first_row + chunk * GROUP;
    if (where && !where[network]) return;
    const Layout layout = read_layout(table);
    const Tape<Real> tape(tapes, layout, network * tape_chunks + chunk);
    const RowBlock<1> rows{
        table,          layout, tape, weights + network * layout.n_weights, int(threadIdx.x),
        int(blockDim.x)};
    auto source = [&](int row) { return first + row < n_rows ? first + row : -1; };

    rows.load_inputs(inputs, source);
    for (int i = threadIdx.x; i < n_taps * GROUP; i += blockDim.x) {
        const Tap tap = reinterpret_cast<const Tap*>(taps)[i / GROUP];
        const long long n = source(i % GROUP);
        if (n >= 0 && tap.lag <= ages[n])
            tape(PLANE_VALUE, tap.input, i % GROUP) =
                outputs[(network * n_rows + n - tap.lag) * layout.n_outputs + tap.output];
    }
    __syncthreads();
    rows.forward(true);
    rows.finish_outputs({}, source, [](int) { return Real(1); }, [](long long, int, Real, Real) {});
    rows.seed_sensitivities();
    rows.propagate_back(false, layout.n_outputs);
}

// Turn the direct derivatives of rows `begin` to `end` into total ones, in place:
//     D[n] += sum over the taps of slopes[n, :, input] D[n - lag, output].
// Launch: a grid of (windows in the pass, n_columns / threads, networks). A thread keeps to one
// column, so it waits for no other, and a warp's accesses coalesce.
__global__ void carry_derivatives(
    Real* derivatives,                 // (networks, ring_rows, n_outputs, n_columns)
    const Real* __restrict__ slopes,   // (networks, ring_rows, n_outputs, n_inputs)
    const int* __restrict__ taps,      // (n_taps, 3)
    const int* __restrict__ edges,     // (n_windows + 1,)
    const double* __restrict__ where,  // (networks,), or null.
    int ring_rows, int n_outputs, int n_columns, int n_inputs, int n_taps, int first_window,
    int begin, int end, int first_step, int end_step) {
    const long long network = blockIdx.z;
    const int column = blockIdx.y * blockDim.x + threadIdx.x, window = first_window + blockIdx.x;
    if (column >= n_columns || (where && !where[network])) return;
    auto place = [&](int slot, int output) {
        return (network * ring_rows + (slot < 0 ? slot + ring_rows : slot)) * n_outputs + output;
    };
    const int start = edges[window], first = max(start, begin);
    const int n_steps = min(min(edges[window + 1], end) - first, end_step);
    for (int step = first_step; step < n_steps; step++) {
        const int n = first + step, slot = first % ring_rows + step;
        for (int output = 0; output < n_outputs; output++) {
            const long long here = place(slot, output);
            Real total = derivatives[here * n_columns + column];
            for (int i = 0; i < n_taps; i++) {
                const Tap tap = reinterpret_cast<const Tap*>(taps)[i];
                if (n - tap.lag >= start)
                    total += slopes[here * n_inputs + tap.input] *
                             derivatives[place(slot - tap.lag, tap.output) * n_columns + column];
            }
            derivatives[here * n_columns + column] = total;
        }
    }
}

// [J e]^T [J e] over one pass, where a row of J is a gain times an output's derivatives. Its last
// row is the gradient. Launch: a grid of (tiles squared, splits, networks); a block is one warp.
// A smaller grid does the last tiles, so one row of them gives the gradient alone.
__global__ void multiply_derivatives(
    const Real* __restrict__ derivatives,  // (networks, ring_rows, n_outputs, n_weights)
    const Real* __restrict__ terms,        // As weigh_errors left them.
    const double* __restrict__ where,      // (networks,), or null.
    double* __restrict__ partials,         // (networks, splits, n_weights + 1, n_weights + 1)
    int n_rows, int ring_rows, int n_outputs, int n_weights, int begin, int end, int slice) {
    constexpr int GROUPS = GRAM_TILE / GROUP;
    const long long network = blockIdx.z, size = n_weights + 1;
    const int n_tiles = n_weights / GRAM_TILE + 1;
    const int tile = n_tiles * n_tiles - 1 - (slice + blockIdx.x);
    const int top = tile / n_tiles * GRAM_TILE, left = tile % n_tiles * GRAM_TILE;
    if (left > top || (where && !where[network])) return;
    const long long n_residuals = (long long)(end - begin) * n_outputs;
    const long long first = n_residuals * blockIdx.y / gridDim.y;
    const int depth = n_residuals * (blockIdx.y + 1) / gridDim.y - first;
    derivatives += ((network * ring_rows + begin % ring_rows) * n_outputs + first) * n_weights;
    const Two* errors =
        reinterpret_cast<const Two*>(terms) + (network * n_rows + begin) * n_outputs + first;

    // Columns past the residuals' repeat it, and are never stored.
    auto columns_from = [&](int corner) {
        return [=](int group, int k) {
            const int column = corner + GROUP * group + lane_row();
            const auto [residual, gain] = errors[k];
            return column < n_weights ? gain * derivatives[(long long)k * n_weights + column]
                                      : residual;
        };
    };
    WarpTile<GROUPS, GROUPS> product;
    product.add_product<1>(depth, columns_from(top), columns_from(left));
    double* out = partials + (network * gridDim.y + blockIdx.y) * size * size;
    product.for_each([&](int i, int j, int m, int n, int h) {
        if (top + i >= size || left + j > top + i) return;
        double& place = out[(top + i) * size + left + j];
        place = (begin > 0 ? place : 0.0) + product.sum[m][n][h];
    });
}

// Sum the splits in a fixed order, and hand out the results that are not null.
// Launch: a grid of ((n_weights + 1) squared / threads, networks).
__global__ void sum_splits(const double* __restrict__ partials,  // As multiply_derivatives left it.
                           const double* __restrict__ where,     // (networks,), or null.
                           double* __restrict__ gradient,        // (networks, n_weights)
                           double* __restrict__ diagonal,        // (networks, n_weights)
                           double* __restrict__ matrix,          // (networks, n_weights, n_weights)
                           int n_weights, int n_splits) {
    const long long network = blockIdx.y, size = n_weights + 1;
    const long long entry = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const int row = entry / size, column = entry % size;
    if (row >= size || column > row || column == n_weights || (where && !where[network])) return;
    if (row < n_weights && !diagonal && !matrix) return;
    double total = 0;
    for (int split = 0; split < n_splits; split++)
        total += partials[(network * n_splits + split) * size * size + entry];
    if (gradient && row == n_weights) gradient[network * n_weights + column] = total;
    if (diagonal && row == column) diagonal[network * n_weights + row] = total;
    if (matrix && row < n_weights) matrix[(network * n_weights + row) * n_weights + column] = total;
}
