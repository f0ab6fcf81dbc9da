// One batch of a large network, in launches that each spread over the whole GPU: the passes here,
// the gradient in pairs.cu, and then the update here. One graph serves for every batch, since the
// batch's number is on the device.

#include "row_block.cuh"
#include "updates.cuh"

// Each kernel reads its own count and writes the other's, so no block sees one change.
struct Cursor {
    int n_rows, batch_to_pass, batch_to_update;
};

// The passes over a batch's rows, from `first_block` on. The tapes are left for the products.
// Launch: a grid of (row blocks, networks); a block is one team.
template <int CHUNKS>
__global__ void __launch_bounds__(512, 1) pass_batch(
    // The rows, as in sweep.cu, and their order.
    const int* __restrict__ table, const Real* __restrict__ inputs,
    const Real* __restrict__ targets, const Real* __restrict__ row_weights,
    const Real* __restrict__ output_weights, const int* __restrict__ order,
    const Real* __restrict__ factors, int row_weight_stride, int output_table_stride,
    int output_weight_stride,
    const Real* __restrict__ weights,  // (networks, n_weights)
    const double* __restrict__ where,  // (networks,)
    int* counts,                       // The Cursor.
    Real* tapes,                       // (networks, tape_chunks, n_features, 8)
    double* __restrict__ losses,       // (networks, tape_chunks / CHUNKS), added to.
    int batch_size, int first_block, int tape_chunks, int slice) {
    Cursor& cursor = *reinterpret_cast<Cursor*>(counts);
    const long long network = blockIdx.y;
    const int batch = cursor.batch_to_pass, begin = batch * batch_size;
    const int on_tape = slice + blockIdx.x;
    if (network + blockIdx.x + threadIdx.x == 0) cursor.batch_to_update = batch;
    if (!where[network]) return;
    const Layout layout = read_layout(table);
    const RowBlock<CHUNKS> rows{table,
                                layout,
                                {tapes, layout, network * tape_chunks + on_tape * CHUNKS},
                                weights + network * layout.n_weights,
                                int(threadIdx.x),
                                int(blockDim.x)};
    const int first = (first_block + on_tape) * rows.ROWS;
    const int n_valid = min(batch_size, cursor.n_rows - begin) - first;
    auto source = [&](int row) { return row < n_valid ? order[begin + first + row] : -1; };

    rows.load_inputs(inputs, source);
    rows.template forward<false>(true);
    double loss_sum = 0;
    rows.finish_outputs(
        {targets, row_weights ? row_weights + network * row_weight_stride : nullptr,
         output_weights ? output_weights + network * output_table_stride : nullptr,
         output_weight_stride},
        source, [&](int row) { return factors[begin + first + row]; },
        [&](long long, int, Real, Real loss) { loss_sum += loss; });
    loss_sum = block_sum(loss_sum);
    if (threadIdx.x == 0) losses[network * (tape_chunks / CHUNKS) + on_tape] += loss_sum;
    rows.seed_deltas();
    rows.propagate_back(true, 0);
}

// Launch: a grid of (n_weights / threads, networks).
__global__ void update_batch(
    const double* __restrict__ gradient,  // (networks, n_weights), summed over the batch.
    const double* __restrict__ where,     // (networks,)
    int* counts,                          // The Cursor.
    // The Optimiser, whose rule's values are the weights.
    int batch_size, const double* __restrict__ mean_weights,
    const double* __restrict__ earlier_updates, const double* __restrict__ loss_rose,
    const Real* __restrict__ decay, const Real* __restrict__ push, const Real* __restrict__ masks,
    const Real* __restrict__ rule_numbers, Real* weights, Real* rule_memory, int n_weights) {
    Cursor& cursor = *reinterpret_cast<Cursor*>(counts);
    const long long network = blockIdx.y, offset = network * n_weights;
    const int batch = cursor.batch_to_update, first = blockIdx.x * blockDim.x + threadIdx.x;
    if (network + first == 0) cursor.batch_to_pass = batch + 1;
    if (!where[network]) return;
    const Updater updater{nullptr,
                          weights + offset,
                          {rule_numbers, weights, rule_memory, n_weights, network},
                          {nullptr, nullptr, nullptr, 0, 0},
                          decay ? decay + offset : nullptr,
                          push ? push + offset : nullptr,
                          masks ? masks + offset : nullptr,
                          Real(loss_rose[network])};
    const int batch_rows = min(batch_size, cursor.n_rows - batch * batch_size);
    updater.update<false>(gradient + offset, 1, 1 / (mean_weights[network] * batch_rows),
                          earlier_updates[network] + batch + 1, first, gridDim.x * blockDim.x);
}
