// The passes over a few rows: forward, loss, directional derivatives, Marquardt sensitivities and
// deltas. The host supplies hidden_formula, output_formula and loss_formula.
//
// A team of whole warps takes CHUNKS chunks of rows through every layer, each warp 16 units at a
// time. A block may hold several teams, which must all make the same calls, for the barriers' sake.
// The tape is in global memory, which admits any width; between layers it stays in cache.

#include "tape.cuh"

// One network's targets and their weights. Any pointer may be null.
struct Targets {
    const Real *values, *row_weights, *output_weights;
    int output_weight_stride;

    __device__ Real weight(long long row, int output) const {
        return (row_weights ? row_weights[row] : Real(1)) *
               (output_weights ? output_weights[row * output_weight_stride + output] : Real(1));
    }
};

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
    int thread, n_threads;  // Within the team.

    // Call visit(first_unit) for this warp's share of a layer, then wait for the whole layer.
    template <class Visit>
    __device__ void for_unit_tiles(int n_units, Visit visit) const {
        for (int first = thread / WARP * UNITS; first < n_units; first += n_threads / WARP * UNITS)
            visit(first);
        __syncthreads();
    }

    // Call visit(output, unit, row) for this thread's share of the outputs, then wait for all.
    template <class Visit>
    __device__ void for_outputs(Visit visit) const {
        for (int i = thread; i < layout.n_outputs * ROWS; i += n_threads)
            visit(i / ROWS, layout.first_output() + i / ROWS, i % ROWS);
        __syncthreads();
    }

    // Call visit(row, first_unit, end_unit) with a thread per row: softmax couples a row's outputs.
    template <class Visit>
    __device__ void for_rows(Visit visit) const {
        if (thread < ROWS)
            visit(thread, layout.first_output(), layout.first_output() + layout.n_outputs);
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

    // tile += (the link's matrix in `parameters`)^T (the link's own units in `plane`).
    __device__ void add_transposed(Tile& tile, const Link& link, const Real* parameters, int plane,
                                   int first) const {
        auto transposed = [&](int m, int k) {
            const int unit = min(first + GROUP * m + lane_row(), link.n_in - 1);
            return parameters[link.weights + k * link.n_in + unit];
        };
        auto above = [&](int n, int k) {
            return tape(plane, link.target + k, GROUP * n + lane_row());
        };
        tile.template add_product<AHEAD>(link.n_out, transposed, above);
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

    // source(row) is the row of the data that goes in this row of the tape, or -1 for padding.
    template <class Source>
    __device__ void load_inputs(const Real* inputs, Source source) const {
        for (int i = thread; i < ROWS * layout.n_inputs; i += n_threads) {
            const int row = i / layout.n_inputs, input = i % layout.n_inputs;
            const long long n = source(row);
            tape(PLANE_VALUE, input, row) = n < 0 ? Real(0) : inputs[n * layout.n_inputs + input];
        }
        if (thread < ROWS) tape(PLANE_VALUE, layout.one(), thread) = 1;
        __syncthreads();
    }

    // Leaves the output units' v, not yet activated, in the delta plane.
    template <bool KEEP_BENDS = true>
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
                    const auto [y, slope, bend] = hidden_formula(layer, v.sum[m][n][h]).values;
                    tape(PLANE_VALUE, unit, row) = y;
                    if (!keep_slopes) return;
                    tape(PLANE_SLOPE, unit, row) = slope;
                    if (KEEP_BENDS) tape(PLANE_BEND, unit, row) = bend;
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

    // Activate the outputs and, if there are targets, leave their residuals in the delta plane.
    // Each real row's outputs go to report(data row, output, y, loss); factor(row) scales its
    // weight.
    template <class Source, class Factor, class Report>
    __device__ void finish_outputs(const Targets& targets, Source source, Factor factor,
                                   Report report) const {
        for_outputs([&](int output, int unit, int row) {
            const long long n = source(row);
            const Real v = tape(PLANE_DELTA, unit, row);
            auto [y, slope, bend] = output_formula(v).values;
            Real loss = 0;
            if (targets.values) {
                Real target = 0, weight = 0;  // A padding row drops out of every sum.
                if (n >= 0) {
                    target = targets.values[n * layout.n_outputs + output];
                    weight = targets.weight(n, output) * factor(row);
                }
                const auto terms = loss_formula(v, y, slope, bend, target, weight);
                loss = terms.values[0], slope = terms.values[2], bend = terms.values[3];
                tape(PLANE_DELTA, unit, row) = terms.values[1];
            }
            if (n >= 0) report(n, output, y, loss);
            tape(PLANE_VALUE, unit, row) = y;
            tape(PLANE_SLOPE, unit, row) = slope;
            tape(PLANE_BEND, unit, row) = bend;
        });
    }

    // Put in `plane` the residuals' first or second derivative along `direction`. The first order
    // also leaves f'' v' in the acceleration plane, for the Hessian.
    //     v' = W y' + V y + c,    y' = f' v';        v'' = W y'' + 2 V y',    y'' = f'' v'^2 + f'
    //     v''
    __device__ void push_forward(const Real* direction, bool second_order, int plane) const {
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
                    const Real turn = tape(PLANE_BEND, unit, row) * dv;
                    const Real ddy = turn * dv + slope * acceleration.sum[m][n][h];
                    tape(PLANE_VELOCITY, unit, row) = last ? dv : slope * dv;
                    tape(PLANE_ACCELERATION, unit, row) = second_order ? ddy : turn;
                    if (last) tape(plane, unit, row) = second_order ? ddy : slope * dv;
                });
            });
        }
        if (layout.softmax)
            for_rows([&](int row, int first, int end) {
                Real mean = 0;
                for (int unit = first; unit < end; unit++)
                    mean += tape(PLANE_VALUE, unit, row) * tape(PLANE_VELOCITY, unit, row);
                for (int unit = first; unit < end; unit++)
                    tape(plane, unit, row) -= tape(PLANE_SLOPE, unit, row) * mean;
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

    __device__ void seed_deltas(int plane = PLANE_DELTA) const {
        for_outputs([&](int, int unit, int row) {
            tape(plane, unit, row) *= tape(PLANE_SLOPE, unit, row);
        });
        if (layout.softmax)
            for_rows([&](int row, int first, int end) {
                Real total = 0;
                for (int unit = first; unit < end; unit++) total += tape(plane, unit, row);
                for (int unit = first; unit < end; unit++)
                    tape(plane, unit, row) -= tape(PLANE_VALUE, unit, row) * total;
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
                Tile tile;
                add_transposed(tile, link, weights, plane, first);
                Tile::for_each([&](int i, int row, int m, int n, int h) {
                    if (first + i >= link.n_in) return;
                    const int unit = link.source + first + i;
                    tape(plane, unit, row) = tile.sum[m][n][h] * tape(PLANE_SLOPE, unit, row);
                });
            });
        }
    }

    // Pearlmutter's pass: the deltas, and in the first sensitivity plane their derivatives along
    // `direction`,    delta' = f'' v' (W^T delta) + f' (V^T delta + W^T delta').
    __device__ void propagate_hessian(const Real* direction) const {
        push_forward(direction, false, PLANE_SENSITIVITY);
        seed_deltas(PLANE_SENSITIVITY);
        for_outputs([&](int, int unit, int row) {
            tape(PLANE_SENSITIVITY, unit, row) +=
                tape(PLANE_ACCELERATION, unit, row) * tape(PLANE_DELTA, unit, row);
        });
        seed_deltas();
        for (int layer = layout.n_layers - 1; layer > 0; layer--) {
            const Link link = read_link(table, layer);
            for_unit_tiles(link.n_in, [&](int first) {
                Tile pulled, change;
                add_transposed(pulled, link, weights, PLANE_DELTA, first);
                add_transposed(change, link, direction, PLANE_DELTA, first);
                add_transposed(change, link, weights, PLANE_SENSITIVITY, first);
                Tile::for_each([&](int i, int row, int m, int n, int h) {
                    if (first + i >= link.n_in) return;
                    const int unit = link.source + first + i;
                    const Real slope = tape(PLANE_SLOPE, unit, row),
                               turn = tape(PLANE_ACCELERATION, unit, row);
                    tape(PLANE_DELTA, unit, row) = slope * pulled.sum[m][n][h];
                    tape(PLANE_SENSITIVITY, unit, row) =
                        turn * pulled.sum[m][n][h] + slope * change.sum[m][n][h];
                });
            });
        }
    }
};
