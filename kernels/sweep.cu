// All passes over a few rows, fused: forward, loss, directional derivatives, Marquardt
// sensitivities and deltas. The host supplies hidden_formula, output_formula and loss_formula.
//
// Launch: a grid of (row blocks, networks), with whole warps. A block takes CHUNKS chunks of rows
// through every layer, each warp 16 units at a time. The tape is in global memory, which admits
// any width and is where the products read it; between layers it stays in cache.

template <int CHUNKS>
struct RowBlock {
    static constexpr int ROWS = CHUNKS * GROUP;
    static constexpr int UNITS = 2 * GROUP;
    static constexpr int AHEAD = 4 / CHUNKS;  // More would not fit the registers.
    using Tile = WarpTile<2, CHUNKS>;

    const int* table;
    Layout layout;
    Tape<Real> tape;
    const Real* weights;

    // Call visit(first_unit) for this warp's share of a layer, then wait for the whole layer.
    template <class Visit>
    __device__ void for_unit_tiles(int n_units, Visit visit) const {
        for (int first = threadIdx.x / WARP * UNITS; first < n_units;
             first += blockDim.x / WARP * UNITS)
            visit(first);
        __syncthreads();
    }

    // Call visit(output, unit, row) for this thread's share of the outputs, then wait for all.
    template <class Visit>
    __device__ void for_outputs(Visit visit) const {
        for (int i = threadIdx.x; i < layout.n_outputs * ROWS; i += blockDim.x)
            visit(i / ROWS, layout.first_output() + i / ROWS, i % ROWS);
        __syncthreads();
    }

    // Call visit(row, first_unit, end_unit) with a thread per row: softmax couples a row's outputs.
    template <class Visit>
    __device__ void for_rows(Visit visit) const {
        if (threadIdx.x < ROWS)
            visit(threadIdx.x, layout.first_output(), layout.first_output() + layout.n_outputs);
        __syncthreads();
    }

    // tile += (the link's matrix in `parameters`) (the link's inputs in `plane`).
    __device__ void add_link(Tile& tile, const Link& link, const Real* parameters, int plane,
                             int first) const {
        // Units past the layer's end repeat its last one, and are never stored.
        auto matrix = [&](int m, int k) {
            const int unit = min(first + GROUP * m + lane_row(), link.n_out - 1);
            return parameters[link.weights + unit * link.n_in + k];
        };
        auto input = [&](int n, int k) {
            return tape(plane, link.source + k, GROUP * n + lane_row());
        };
        tile.template add_product<AHEAD>(link.n_in, matrix, input);
    }

    // The layer's matrix product and biases, and in the last layer the shortcut's product too.
    __device__ Tile affine(int layer, const Link& link, const Real* parameters, int first) const {
        Tile tile;
        Tile::for_each([&](int j, int, int m, int n, int h) {
            tile.sum[m][n][h] = parameters[link.biases + min(first + j, link.n_out - 1)];
        });
        add_link(tile, link, parameters, PLANE_VALUE, first);
        if (layer == layout.n_layers - 1 && layout.n_links > layout.n_layers)
            add_link(tile, read_link(table, layout.n_layers), parameters, PLANE_VALUE, first);
        return tile;
    }

    __device__ void load_inputs(const Real* inputs, int n_rows) const {
        for (int i = threadIdx.x; i < ROWS * layout.n_inputs; i += blockDim.x) {
            const int row = i / layout.n_inputs;
            tape(PLANE_VALUE, i % layout.n_inputs, row) = row < n_rows ? inputs[i] : Real(0);
        }
        if (threadIdx.x < ROWS) tape(PLANE_VALUE, layout.one(), threadIdx.x) = 1;
        __syncthreads();
    }

    // Leaves the output units' v, not yet activated, in the delta plane.
    __device__ void forward(bool keep_slopes) const {
        for (int layer = 0; layer < layout.n_layers; layer++) {
            const Link link = read_link(table, layer);
            for_unit_tiles(link.n_out, [&](int first) {
                const Tile v = affine(layer, link, weights, first);
                Tile::for_each([&](int j, int row, int m, int n, int h) {
                    if (first + j >= link.n_out) return;
                    const int unit = link.target + first + j;
                    if (layer == layout.n_layers - 1) {
                        tape(PLANE_DELTA, unit, row) = v.sum[m][n][h];
                        return;
                    }
                    const auto [y, slope, bend] = hidden_formula(v.sum[m][n][h]).values;
                    tape(PLANE_VALUE, unit, row) = y;
                    if (!keep_slopes) return;
                    tape(PLANE_SLOPE, unit, row) = slope;
                    tape(PLANE_BEND, unit, row) = bend;
                });
            });
        }
        if (layout.softmax) subtract_log_sum_exp();
    }

    __device__ void subtract_log_sum_exp() const {
        for_rows([&](int row, int first, int end) {
            Real peak = tape(PLANE_DELTA, first, row), total = 0;
            for (int unit = first; unit < end; unit++)
                peak = fmax(peak, tape(PLANE_DELTA, unit, row));
            for (int unit = first; unit < end; unit++)
                total += exp(tape(PLANE_DELTA, unit, row) -= peak);
            const Real log_total = log(total);
            for (int unit = first; unit < end; unit++) tape(PLANE_DELTA, unit, row) -= log_total;
        });
    }

    // u = the first or second derivative of the residuals along `direction`:
    //     v' = W y' + V y + c,    y' = f' v';        v'' = W y'' + 2 V y',    y'' = f'' v'^2 + f'
    //     v''
    __device__ void push_forward(const Real* direction, bool second_order) const {
        for (int layer = 0; layer < layout.n_layers; layer++) {
            const Link link = read_link(table, layer);
            const bool last = layer == layout.n_layers - 1;
            for_unit_tiles(link.n_out, [&](int first) {
                Tile velocity = affine(layer, link, direction, first), acceleration;
                if (layer > 0) add_link(velocity, link, weights, PLANE_VELOCITY, first);
                if (layer > 0 && second_order) {
                    add_link(acceleration, link, direction, PLANE_VELOCITY, first);
                    Tile::for_each(
                        [&](int, int, int m, int n, int h) { acceleration.sum[m][n][h] *= 2; });
                    add_link(acceleration, link, weights, PLANE_ACCELERATION, first);
                }
                Tile::for_each([&](int j, int row, int m, int n, int h) {
                    if (first + j >= link.n_out) return;
                    const int unit = link.target + first + j;
                    const Real dv = velocity.sum[m][n][h], slope = tape(PLANE_SLOPE, unit, row);
                    const Real ddy =
                        tape(PLANE_BEND, unit, row) * dv * dv + slope * acceleration.sum[m][n][h];
                    tape(PLANE_VELOCITY, unit, row) = last ? dv : slope * dv;
                    tape(last ? PLANE_DELTA : PLANE_ACCELERATION, unit, row) =
                        last && !second_order ? slope * dv : ddy;
                });
            });
        }
        if (layout.softmax)
            for_rows([&](int row, int first, int end) {
                Real mean = 0;
                for (int unit = first; unit < end; unit++)
                    mean += tape(PLANE_VALUE, unit, row) * tape(PLANE_VELOCITY, unit, row);
                for (int unit = first; unit < end; unit++)
                    tape(PLANE_DELTA, unit, row) -= tape(PLANE_SLOPE, unit, row) * mean;
            });
    }

    __device__ void seed_sensitivities() const {
        for_outputs([&](int output, int unit, int row) {
            const Real coupling = layout.softmax ? tape(PLANE_VALUE, unit, row) : Real(0);
            for (int seed = 0; seed < layout.n_outputs; seed++)
                tape(PLANE_SENSITIVITY + seed, unit, row) =
                    tape(PLANE_SLOPE, layout.first_output() + seed, row) *
                    (Real(seed == output) - coupling);
        });
    }

    __device__ void seed_deltas() const {
        for_outputs([&](int, int unit, int row) {
            tape(PLANE_DELTA, unit, row) *= tape(PLANE_SLOPE, unit, row);
        });
        if (layout.softmax)
            for_rows([&](int row, int first, int end) {
                Real total = 0;
                for (int unit = first; unit < end; unit++) total += tape(PLANE_DELTA, unit, row);
                for (int unit = first; unit < end; unit++)
                    tape(PLANE_DELTA, unit, row) -= tape(PLANE_VALUE, unit, row) * total;
            });
    }

    // delta = f' * (W^T delta of the next layer), in the delta plane and in `n_seeds` sensitivity
    // planes at once, so that they share the barriers.
    __device__ void propagate_back(bool deltas, int n_seeds) const {
        for (int layer = layout.n_layers - 1; layer > 0; layer--) {
            const Link link = read_link(table, layer);
            const int padded = (link.n_in + UNITS - 1) / UNITS * UNITS;
            for_unit_tiles(padded * (n_seeds + deltas), [&](int item) {
                const int seed = item / padded, first = item % padded;
                const int plane = seed < n_seeds ? PLANE_SENSITIVITY + seed : PLANE_DELTA;
                auto transposed = [&](int m, int k) {
                    const int unit = min(first + GROUP * m + lane_row(), link.n_in - 1);
                    return weights[link.weights + k * link.n_in + unit];
                };
                auto above = [&](int n, int k) {
                    return tape(plane, link.target + k, GROUP * n + lane_row());
                };
                Tile tile;
                tile.template add_product<AHEAD>(link.n_out, transposed, above);
                Tile::for_each([&](int i, int row, int m, int n, int h) {
                    if (first + i >= link.n_in) return;
                    const int unit = link.source + first + i;
                    tape(plane, unit, row) = tile.sum[m][n][h] * tape(PLANE_SLOPE, unit, row);
                });
            });
        }
    }
};

template <int CHUNKS>
__global__ void __launch_bounds__(512, 1)
    sweep_rows(Real* tapes,                              // (networks, tape_chunks, n_features, 8)
               const int* __restrict__ table,            // The layout and the links.
               const Real* __restrict__ weights,         // (networks, n_weights)
               const Real* __restrict__ direction,       // The same, or null.
               const Real* __restrict__ inputs,          // (n_rows, n_inputs)
               const Real* __restrict__ targets,         // (n_rows, n_outputs), or null.
               const Real* __restrict__ row_weights,     // (networks or 1, n_rows), or null.
               const Real* __restrict__ output_weights,  // (n_rows or 1, n_outputs), or null.
               const double* __restrict__ where,         // (networks,), or null.
               Real* __restrict__ outputs,               // (networks, n_rows, n_outputs), or null.
               double* __restrict__ losses,              // (networks, all row blocks), or null.
               double* __restrict__ residuals,  // (networks, all chunks, n_outputs, 8), or null.
               int n_rows, int first_block, int tape_chunks, int row_weight_stride,
               int output_weight_stride, int stages) {
    constexpr int ROWS = RowBlock<CHUNKS>::ROWS;
    const long long network = blockIdx.y;
    if (where && !where[network]) return;
    const Layout layout = read_layout(table);
    const Tape<Real> tape(tapes, layout, network * tape_chunks + blockIdx.x * CHUNKS);
    const RowBlock<CHUNKS> rows{table, layout, tape, weights + network * layout.n_weights};
    const long long block = first_block + blockIdx.x, first_row = block * ROWS;
    const long long slot = network * ((n_rows + ROWS - 1) / ROWS) + block;
    const int n_valid = min((long long)ROWS, n_rows - first_row);

    if (stages & STAGE_FORWARD) {
        rows.load_inputs(inputs + first_row * layout.n_inputs, n_valid);
        rows.forward(stages & STAGE_SLOPES);
        double loss_sum = 0;
        rows.for_outputs([&](int output, int unit, int row) {
            const Real v = tape(PLANE_DELTA, unit, row);
            auto [y, slope, bend] = output_formula(v).values;
            const long long n = first_row + row, entry = n * layout.n_outputs + output;
            if (outputs && row < n_valid) outputs[network * n_rows * layout.n_outputs + entry] = y;
            if (stages & STAGE_LOSS) {
                Real target = 0, weight = 0;  // A padding row drops out of every sum.
                if (row < n_valid) {
                    target = targets[entry];
                    weight = row_weights ? row_weights[network * row_weight_stride + n] : Real(1);
                    if (output_weights) weight *= output_weights[n * output_weight_stride + output];
                }
                const auto [loss, residual, gain, residual_bend] =
                    loss_formula(v, y, slope, bend, target, weight).values;
                loss_sum += loss;
                tape(PLANE_DELTA, unit, row) = residual;
                slope = gain, bend = residual_bend;
            }
            tape(PLANE_VALUE, unit, row) = y;
            tape(PLANE_SLOPE, unit, row) = slope;
            tape(PLANE_BEND, unit, row) = bend;
        });
        if (losses) {
            loss_sum = block_sum(loss_sum);
            if (threadIdx.x == 0) losses[slot] = loss_sum;
        }
    }
    if (stages & STAGE_VELOCITY)
        rows.push_forward(direction + network * layout.n_weights, stages & STAGE_ACCELERATION);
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
