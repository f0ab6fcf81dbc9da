#include "tape.cuh"

// The dual matrix J S J^T without J. With Z a link's sensitivities and a its inputs, the entry for
// two residuals is the sum over links of (Z . Z') (a . s a' + s_bias). The first
// link has an s for each input, and every other link one for all.
//
// Residuals are numbered (chunk, output, row in the chunk), so each group of 8 has one chunk and
// one output. Launch: blocks of 4 warps in a grid of (tiles, tiles, networks), for tiles of 32
// x 32.
__global__ void __launch_bounds__(4 * WARP, 3) dual_matrix(
    const Real* __restrict__ tapes,     // (networks, tape_chunks, n_features, 8)
    const int* __restrict__ table,      // The layout and the links.
    const Real* __restrict__ shrink,    // (networks, groups of weights)
    const double* __restrict__ where,   // (networks,)
    double* __restrict__ matrix,        // (networks, size, size): the lower triangle is written.
    int tape_chunks, int slice) {
    const long long network = blockIdx.z;
    const int across = slice + blockIdx.x;
    if (across > blockIdx.y || !where[network]) return;
    const Layout layout = read_layout(table);
    const int n_groups = tape_chunks * layout.n_outputs, size = n_groups * GROUP;
    const int warp = threadIdx.x / WARP;
    const int row_group = 4 * blockIdx.y + warp / 2 * 2,
              column_group = 4 * across + warp % 2 * 2;

    // A reader of the features from `first` on, for two groups of residuals.
    auto reader = [&](int first_group, int first, bool sensitivities) {
        auto start = [&](int group) {
            group = min(group, n_groups - 1);
            const Tape<const Real> tape(tapes, layout,
                                        network * tape_chunks + group / layout.n_outputs);
            const int plane =
                sensitivities ? PLANE_SENSITIVITY + group % layout.n_outputs : PLANE_VALUE;
            return &tape(plane, first, lane_row());
        };
        const Real *upper = start(first_group), *lower = start(first_group + 1);
        return [=](int m, int k) { return (m ? lower : upper)[k * GROUP]; };
    };

    shrink += network * (layout.n_inputs + 2 * layout.n_links - 1);
    WarpTile<2, 2> total;
    for (int index = 0; index < layout.n_links; index++) {
        const Link link = read_link(table, index);
        WarpTile<2, 2> inputs, units;
        const int biases = layout.n_inputs + 2 * index;
        const auto rows = reader(row_group, link.source, false);
        inputs.add_product<2>(
            link.n_in, [&](int m, int k) { return rows(m, k) * shrink[index ? biases - 1 : k]; },
            reader(column_group, link.source, false));
        const Real bias_term = link.has_biases() ? shrink[biases] : 0;
        inputs.for_each([&](int, int, int m, int n, int h) { inputs.sum[m][n][h] += bias_term; });
        units.add_product(link.n_out, reader(row_group, link.target, true),
                          reader(column_group, link.target, true));
        total.for_each([&](int, int, int m, int n, int h) {
            total.sum[m][n][h] += units.sum[m][n][h] * inputs.sum[m][n][h];
        });
    }
    total.for_each([&](int i, int j, int m, int n, int h) {
        const int row = row_group * GROUP + i, column = column_group * GROUP + j;
        if (row < size && column <= row)
            matrix[(network * size + row) * size + column] = total.sum[m][n][h];
    });
}
