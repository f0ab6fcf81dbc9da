// A whole epoch in one launch, unless that would take too long: for each batch, the passes, the
// gradient and the update.

#include "counters.cuh"
#include "least_squares.cuh"
#include "row_block.cuh"
#include "updates.cuh"

// Write or `add` the gradient over a block's rows: for each link, deltas times inputs.
__device__ void sum_gradient(const int* table, const Layout& layout, const Tape<Real>& tape,
                             int n_rows, Real* gradient, bool add) {
    constexpr int SIDE = 2 * GROUP;
    const int n_warps = blockDim.x / WARP;
    int item = threadIdx.x / WARP;  // Runs on from link to link, so that warps share them evenly.
    for (int index = 0; index < layout.n_links; index++) {
        const Link link = read_link(table, index);
        const int fan_in = link.n_in + link.has_biases(), across = (fan_in + SIDE - 1) / SIDE;
        const int n_items = across * ((link.n_out + SIDE - 1) / SIDE);
        for (; item < n_items; item += n_warps) {
            const int first_unit = item / across * SIDE, first_input = item % across * SIDE;
            auto delta = [&](int m, int row) {
                return tape(PLANE_DELTA,
                            link.target + min(first_unit + GROUP * m + lane_row(), link.n_out - 1),
                            row);
            };
            auto input = [&](int n, int row) {
                const int i = first_input + GROUP * n + lane_row();
                return tape(PLANE_VALUE, i < link.n_in ? link.source + i : layout.one(), row);
            };
            WarpTile<2, 2> tile;
            tile.add_product<2>(n_rows, delta, input);
            tile.for_each([&](int down, int along, int m, int n, int h) {
                const int j = first_unit + down, i = first_input + along;
                if (j >= link.n_out || i >= fan_in) return;
                Real& entry =
                    gradient[i < link.n_in ? link.weights + j * link.n_in + i : link.biases + j];
                entry = add ? entry + tile.sum[m][n][h] : tile.sum[m][n][h];
            });
        }
        item -= n_items;
    }
}

// Each batch has two phases, each of one task per block: sum a part of the rows, then update a part
// of the weights. Blocks draw tasks in order and wait only for the phase before, so they cannot
// deadlock even if the GPU runs them one at a time. A lone block needs no counters.
//
// With no `order`, `partials` holds the gradient of all rows, and only the update runs.
// Launch: a grid of (parts, networks); a block is teams of `team_threads`, each with a chunk of
// rows.
template <bool GAINS, bool LEAST_SQUARES>
__global__ void __launch_bounds__(256, 1) run_epoch(
    // The rows, as in sweep.cu, and their order.
    const int* __restrict__ table, const Real* __restrict__ inputs,
    const Real* __restrict__ targets, const Real* __restrict__ row_weights,
    const Real* __restrict__ output_weights, const int* __restrict__ order,
    const Real* __restrict__ factors, int n_rows, int row_weight_stride, int output_table_stride,
    int output_weight_stride,
    // The Optimiser.
    Real* weights, int batch_size, const double* __restrict__ mean_weights,
    const double* __restrict__ counts, const double* __restrict__ loss_rose,
    const Real* __restrict__ decay, const Real* __restrict__ push, const Real* __restrict__ masks,
    const Real* __restrict__ rule_numbers, Real* rule_values, Real* rule_memory,
    const Real* __restrict__ gain_numbers, Real* gain_values, Real* gain_memory,
    const int* __restrict__ members, double* covariances,
    const double* __restrict__ least_squares_numbers, int n_members,
    // Working memory.
    const double* __restrict__ where,  // (networks,)
    Real* tapes,                       // (networks, parts, teams, n_features, 8)
    Real* partials,                    // (networks, parts, n_weights)
    double* losses,                    // (networks, parts), zeroed.
    unsigned long long* counters,      // (networks, 2), zeroed: tasks drawn, and tasks done.
    double* scratch,                   // For least squares.
    int team_threads,
    // This launch's slice of the order. It may start or end within a batch, after a whole round.
    int first_row, int end_row) {
    __shared__ unsigned long long ticket;
    const long long network = blockIdx.y;
    if (!where[network]) return;
    const Layout layout = read_layout(table);
    const long long offset = network * layout.n_weights;
    const Updater updater{
        table,
        weights + offset,
        {rule_numbers, rule_values, rule_memory, layout.n_weights, network},
        {gain_numbers, gain_values, gain_memory, layout.n_units - layout.n_outputs, network},
        decay ? decay + offset : nullptr,
        push ? push + offset : nullptr,
        masks ? masks + offset : nullptr,
        Real(loss_rose[network])};
    const int n_parts = gridDim.x, n_teams = blockDim.x / team_threads,
              block_rows = n_teams * GROUP;
    auto update = [&](const Real* sums, int n_sums, int batch, int batch_rows, int part) {
        updater.update<GAINS>(sums, n_sums, 1 / (mean_weights[network] * batch_rows),
                              counts[network] + batch + 1, part * blockDim.x + threadIdx.x,
                              n_parts * blockDim.x);
    };
    if (!order) return update(partials + offset, 1, 0, n_rows, blockIdx.x);

    const LeastSquares least_squares{reinterpret_cast<const Member*>(members),
                                     covariances,
                                     least_squares_numbers,
                                     scratch,
                                     n_members,
                                     batch_size * layout.n_outputs};
    const long long first_chunk = (network * n_parts + blockIdx.x) * n_teams;
    const int team = threadIdx.x / team_threads;
    const Tape<Real> tape(tapes, layout, first_chunk);
    const RowBlock<1> rows{table,
                           layout,
                           {tapes, layout, first_chunk + team},
                           updater.weights,
                           int(threadIdx.x) % team_threads,
                           team_threads};
    const Targets own_targets{
        targets, row_weights ? row_weights + network * row_weight_stride : nullptr,
        output_weights ? output_weights + network * output_table_stride : nullptr,
        output_weight_stride};
    Real* sums = partials + offset * n_parts;

    auto sum_rows = [&](int begin, int end, int part) {
        double loss_sum = 0;
        const int first = begin + part * block_rows;
        for (int start = max(first, first_row + part * block_rows); start < end;
             start += n_parts * block_rows) {
            const int position = start + team * GROUP, n_valid = min(block_rows, end - start);
            auto source = [&](int row) {
                return position + row < end ? order[position + row] : -1;
            };
            rows.load_inputs(inputs, source);
            rows.forward(true);
            rows.finish_outputs(
                own_targets, source,
                [&](int row) { return factors ? factors[position + row] : Real(1); },
                [&](long long, int, Real, Real loss) { loss_sum += loss; });
            if (LEAST_SQUARES)
                least_squares.read_residuals(tape, layout, n_valid), rows.seed_sensitivities();
            rows.seed_deltas();
            rows.propagate_back(true, LEAST_SQUARES ? layout.n_outputs : 0);
            sum_gradient(table, layout, tape, n_valid, sums + (long long)part * layout.n_weights,
                         start > first);
            __syncthreads();
            if (LEAST_SQUARES) least_squares.update(tape, layout, n_valid, updater.weights);
        }
        loss_sum = block_sum(loss_sum);
        if (threadIdx.x == 0) losses[network * n_parts + part] += loss_sum;
    };

    const int first_batch = first_row / batch_size;
    const unsigned n_phases = 2u * ((end_row - 1) / batch_size + 1 - first_batch);
    for (unsigned phase = 0;; phase++) {
        int part = 0;
        if (n_parts > 1) {
            if (threadIdx.x == 0) {
                ticket = atomicAdd(counters + 2 * network, 1ull);
                const unsigned long long earlier = min(ticket / n_parts, 1ull * n_phases) * n_parts;
                while (observe(counters + 2 * network + 1) < earlier) {
                }
            }
            __syncthreads();
            phase = ticket / n_parts, part = ticket % n_parts;
        }
        if (phase >= n_phases) return;
        const int batch = first_batch + phase / 2, begin = batch * batch_size;
        const int batch_rows = min(batch_size, n_rows - begin);
        if (phase % 2 == 0)
            sum_rows(begin, min(begin + batch_rows, end_row), part);
        else if (rule_numbers && begin + batch_rows <= end_row)
            update(sums, min(n_parts, (batch_rows - 1) / block_rows + 1), batch, batch_rows, part);
        __syncthreads();
        if (n_parts > 1 && threadIdx.x == 0) publish_one_more(counters + 2 * network + 1);
    }
}
