#include "row_block.cuh"

// The stages of one sweep, fused. The tapes are left for the products to read.
// Launch: a grid of (row blocks, networks); a block is one team.
template <int CHUNKS, bool HESSIAN>
__global__ void __launch_bounds__(512, 1)
    sweep_rows(Real* tapes,                              // (networks, tape_chunks, n_features, 8)
               const int* __restrict__ table,            // The layout and the links.
               const Real* __restrict__ weights,         // (networks, n_weights)
               const Real* __restrict__ direction,       // The same, or null.
               const Real* __restrict__ inputs,          // (n_rows, n_inputs)
               const Real* __restrict__ targets,         // (n_rows, n_outputs), or null.
               const Real* __restrict__ row_weights,     // (networks or 1, n_rows), or null.
               const Real* __restrict__ output_weights,  // (networks or 1, n_rows or 1, n_outputs).
               const double* __restrict__ where,         // (networks,), or null.
               Real* __restrict__ outputs,               // (networks, n_rows, n_outputs), or null.
               double* __restrict__ losses,              // (networks, all row blocks), or null.
               double* __restrict__ residuals,  // (networks, all chunks, n_outputs, 8), or null.
               int n_rows, int first_block, int tape_chunks, int row_weight_stride,
               int output_table_stride, int output_weight_stride, int stages, int slice) {
    constexpr int ROWS = RowBlock<CHUNKS>::ROWS;
    const long long network = blockIdx.y;
    if (where && !where[network]) return;
    const Layout layout = read_layout(table);
    const int on_tape = slice + blockIdx.x;
    const Tape<Real> tape(tapes, layout, network * tape_chunks + on_tape * CHUNKS);
    const RowBlock<CHUNKS> rows{
        table,          layout, tape, weights + network * layout.n_weights, int(threadIdx.x),
        int(blockDim.x)};
    const long long block = first_block + on_tape, first_row = block * ROWS;
    const long long slot = network * ((n_rows + ROWS - 1) / ROWS) + block;

    if (stages & STAGE_FORWARD) {
        auto source = [&](int row) { return first_row + row < n_rows ? first_row + row : -1; };
        rows.load_inputs(inputs, source);
        rows.forward(stages & STAGE_SLOPES);
        double loss_sum = 0;
        rows.finish_outputs(
            {targets, row_weights ? row_weights + network * row_weight_stride : nullptr,
             output_weights ? output_weights + network * output_table_stride : nullptr,
             output_weight_stride},
            source, [](int) { return Real(1); },
            [&](long long n, int output, Real y, Real loss) {
                loss_sum += loss;
                if (outputs)
                    outputs[(network * n_rows + n) * layout.n_outputs + output] =
                        targets ? loss : y;
            });
        if (losses) {
            loss_sum = block_sum(loss_sum);
            if (threadIdx.x == 0) losses[slot] = loss_sum;
        }
    }
    if (HESSIAN) return rows.propagate_hessian(direction + network * layout.n_weights);
    if (stages & STAGE_VELOCITY)
        rows.push_forward(direction + network * layout.n_weights, stages & STAGE_ACCELERATION,
                          PLANE_DELTA);
    if (residuals)
        rows.for_outputs([&](int output, int unit, int row) {
            const long long chunk = slot * CHUNKS + row / GROUP;
            double& u = residuals[(chunk * layout.n_outputs + output) * GROUP + row % GROUP];
            if (stages & STAGE_READ)
                tape(PLANE_DELTA, unit, row) = u;
            else
                u = tape(PLANE_DELTA, unit, row);
        });
    const bool sensitivities = stages & STAGE_SENSITIVITIES, deltas = stages & STAGE_DELTAS;
    if (sensitivities) rows.seed_sensitivities();
    if (deltas) rows.seed_deltas();
    if (sensitivities || deltas) rows.propagate_back(deltas, sensitivities ? layout.n_outputs : 0);
}
