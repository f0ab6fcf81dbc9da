// Jets through the layers, and Marquardt sensitivities back through them. The equations are in
// gpu_mlp/backends/jets.py. The host supplies activation_formula and third_formula.
//
// A block takes one chunk of 8 points through every layer. Its tape has three planes for each
// channel, y, v and z, and then f', f'' and f'''. Each plane has a feature for every input and unit.

#include "tape.cuh"

struct BendTerm {
    int bend, first, second;  // Channels.
    double factor;
};

struct JetBlock {
    static constexpr int UNITS = 2 * GROUP;

    const int* table;
    Layout layout;
    Tape<Real> tape;
    const Real* weights;
    const BendTerm* terms;
    int n_terms, n_channels, first_bend;

    // The planes. Y is 0.
    __device__ int V() const { return n_channels; }
    __device__ int Z() const { return 2 * n_channels; }
    __device__ int F(int order) const { return 3 * n_channels + order - 1; }

    // Call visit(unit, row) for this thread's share of a layer, then wait for the whole layer.
    template <class Visit>
    __device__ void for_units(int first, int count, Visit visit) const {
        for (int i = threadIdx.x; i < count * GROUP; i += blockDim.x)
            visit(first + i / GROUP, i % GROUP);
        __syncthreads();
    }

    // In every channel, write or add the link's matrix times y to v; or going back, write its
    // transpose times z to the sources' g. A warp takes 16 units of one channel at a time.
    template <bool BACK>
    __device__ void multiply(const Link& link, bool add) const {
        const int count = BACK ? link.n_in : link.n_out, n_tiles = (count + UNITS - 1) / UNITS;
        for (int item = threadIdx.x / WARP; item < n_tiles * n_channels;
             item += blockDim.x / WARP) {
            const int channel = item / n_tiles, first = item % n_tiles * UNITS;
            // Units past the layer's end repeat its last one, and are never stored.
            auto matrix = [&](int m, int k) {
                const int own = min(first + GROUP * m + lane_row(), count - 1);
                return weights[link.weights + (BACK ? k * link.n_in + own : own * link.n_in + k)];
            };
            auto operand = [&](int, int k) {
                return BACK ? tape(Z() + channel, link.target + k, lane_row())
                            : tape(channel, link.source + k, lane_row());
            };
            WarpTile<2, 1> tile;
            tile.add_product(BACK ? link.n_out : link.n_in, matrix, operand);
            tile.for_each([&](int j, int row, int m, int n, int h) {
                if (first + j >= count) return;
                Real& out = BACK ? tape(Z() + channel, link.source + first + j, row)
                                 : tape(V() + channel, link.target + first + j, row);
                out = add ? out + tile.sum[m][n][h] : tile.sum[m][n][h];
            });
        }
        __syncthreads();
    }

    template <bool GOES_BACK>
    __device__ void forward() const {
        for (int layer = 0; layer < layout.n_layers; layer++) {
            const Link link = read_link(table, layer);
            const int end = layer == layout.n_layers - 1 ? layout.n_links : layer + 1;
            for (int index = layer; index < end; index++)  // The shortcut follows the last layer.
                multiply<false>(read_link(table, index), index > layer);
            for_units(link.target, link.n_out, [&](int unit, int row) {
                auto at = [&](int plane) -> Real& { return tape(plane, unit, row); };
                const Real v = at(V()) + weights[link.biases + unit - link.target];
                const auto [y, slope, bend] = activation_formula(layer, v).values;
                at(0) = y;
                if (GOES_BACK)
                    at(F(1)) = slope, at(F(2)) = bend, at(F(3)) = third_formula(layer, v);
                for (int channel = 1; channel < n_channels; channel++)
                    at(channel) = slope * at(V() + channel);
                for (int index = 0; index < n_terms; index++) {
                    const BendTerm term = terms[index];
                    at(term.bend) +=
                        term.factor * bend * at(V() + term.first) * at(V() + term.second);
                }
            });
        }
    }

    // From g at the outputs, leave z at every unit.
    __device__ void backward() const {
        for (int layer = layout.n_layers - 1; layer >= 0; layer--) {
            const Link link = read_link(table, layer);
            for_units(link.target, link.n_out, [&](int unit, int row) {
                auto at = [&](int plane) -> Real& { return tape(plane, unit, row); };
                const Real slope = at(F(1)), bend = at(F(2));
                Real by_value = slope * at(Z());
                for (int channel = 1; channel < n_channels; channel++)
                    by_value += bend * at(Z() + channel) * at(V() + channel);
                for (int channel = 1; channel < first_bend; channel++) at(Z() + channel) *= slope;
                for (int index = 0; index < n_terms; index++) {
                    const BendTerm term = terms[index];
                    const Real g = term.factor * at(Z() + term.bend);
                    const Real first = at(V() + term.first), second = at(V() + term.second);
                    by_value += at(F(3)) * g * first * second;
                    at(Z() + term.first) += bend * g * second;
                    at(Z() + term.second) += bend * g * first;
                }
                for (int channel = first_bend; channel < n_channels; channel++)
                    at(Z() + channel) *= slope;
                at(Z()) = by_value;
            });
            if (layer > 0) multiply<true>(link, false);
        }
    }

    // Call store(weight, its derivative at each point). Threads run along the weights, so stores
    // coalesce, and each reads whole sectors of the tape.
    template <class Store>
    __device__ void for_weights(Store store) const {
        for (int index = 0; index < layout.n_links; index++) {
            const Link link = read_link(table, index);
            const int n_entries = link.n_out * link.n_in;
            for (int i = threadIdx.x; i < n_entries + link.n_out * link.has_biases();
                 i += blockDim.x) {
                const bool is_bias = i >= n_entries;  // The biases follow the matrix.
                const int unit = link.target + (is_bias ? i - n_entries : i / link.n_in);
                Real sums[GROUP] = {};
                for (int channel = 0; channel < (is_bias ? 1 : n_channels); channel++) {
                    const Real* z = &tape(Z() + channel, unit, 0);
                    const Real* y = &tape(channel, link.source + i % link.n_in, 0);
#pragma unroll
                    for (int row = 0; row < GROUP; row++)
                        sums[row] += z[row] * (is_bias ? Real(1) : y[row]);
                }
                store(link.weights + i, sums);
            }
        }
    }
};

// `out` is, by MODE:
//     FORWARD   (n_outputs, n_channels, networks, n_points), the outputs' jets;
//     JACOBIAN  (networks, end - begin, n_weights), the rows of the points begin to end;
//     PULL      (networks, tape_chunks, n_weights), the sum of each chunk's rows.
// Launch: a grid of (chunks, networks), in blocks of whole warps. The tapes' first chunk has the
// points from `first` on. Points from `end` on are padding, whose seeds are zero.
template <int MODE>
__global__ void __launch_bounds__(JET_THREADS, 2)
    pass_jets(Real* tapes,                          // (networks, tape_chunks, n_features, 8)
              const int* __restrict__ table,        // The layout and the links.
              const int* __restrict__ terms,        // (n_terms,) of BendTerm
              const Real* __restrict__ weights,     // (networks, n_weights)
              const Real* __restrict__ points,      // (n_points, n_inputs)
              const Real* __restrict__ directions,  // (n_points or 1, n_slopes, n_inputs)
              const Real* __restrict__ seed,        // (n_outputs, n_channels, networks, n_points)
              Real* __restrict__ out, int n_terms, int n_channels, int n_slopes,
              int own_directions, int n_points, int begin, int end, int first,
              int tape_chunks, int slice) {
    const long long network = blockIdx.y;
    const Layout layout = read_layout(table);
    const int chunk = slice + blockIdx.x, start = first + chunk * GROUP;
    const Tape<Real> tape(tapes, layout, network * tape_chunks + chunk);
    const JetBlock block{table,
                         layout,
                         tape,
                         weights + network * layout.n_weights,
                         reinterpret_cast<const BendTerm*>(terms),
                         n_terms,
                         n_channels,
                         1 + n_slopes};

    block.for_units(0, layout.n_inputs, [&](int input, int row) {
        const long long point = min(start + row, end - 1);
        const Real* along = directions + own_directions * point * n_slopes * layout.n_inputs;
        tape(0, input, row) = points[point * layout.n_inputs + input];
        for (int channel = 1; channel < n_channels; channel++)
            tape(channel, input, row) =
                channel <= n_slopes ? along[(channel - 1) * layout.n_inputs + input] : Real(0);
    });
    block.forward<MODE != JETS_FORWARD>();

    const int first_output = layout.n_units - layout.n_outputs;
    block.for_units(first_output, layout.n_outputs, [&](int unit, int row) {
        for (int channel = 0; channel < n_channels; channel++) {
            const long long plane = (unit - first_output) * n_channels + channel;
            const long long entry = (plane * gridDim.y + network) * n_points + start + row;
            if (MODE != JETS_FORWARD)
                tape(block.Z() + channel, unit, row) = start + row < end ? seed[entry] : Real(0);
            else if (start + row < end)
                out[entry] = tape(channel, unit, row);
        }
    });
    if constexpr (MODE != JETS_FORWARD) {
        block.backward();
        block.for_weights([&](int weight, const Real(&sums)[GROUP]) {
            const long long top = network * (end - begin) + start - begin;
            Real total = 0;
#pragma unroll
            for (int row = 0; row < GROUP; row++) {
                total += sums[row];
                if (MODE == JETS_JACOBIAN && start + row < end)
                    out[(top + row) * layout.n_weights + weight] = sums[row];
            }
            if (MODE == JETS_PULL)
                out[(network * tape_chunks + chunk) * layout.n_weights + weight] = total;
        });
    }
}
