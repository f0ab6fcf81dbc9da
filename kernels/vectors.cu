// Apply the host's `formula` to vectors, or to per-network records.

#include "warp_tile.cuh"

// How an operand is indexed.
template <class T>
struct Vectors {
    using Element = T;
    __device__ static double read(const T* data, long long network, long long entry) {
        return data[entry];
    }
};

template <class T>
struct Scalars {
    using Element = T;
    __device__ static double read(const T* data, long long network, long long entry) {
        return data[network];
    }
};

// Launch: a grid of (length / threads, networks). `out` may be one of the operands.
template <class Out, class... Operand>
__global__ void map_vectors(int length, const double* where, Out* out,
                            const typename Operand::Element*... operands) {
    const long long network = blockIdx.y, i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= length || (where && !where[network])) return;
    out[network * length + i] = formula(Operand::read(operands, network, network * length + i)...);
}

// `out` is (N_RESULTS, networks). Launch: a block of whole warps per network.
template <int N_RESULTS, class... Operand>
__global__ void __launch_bounds__(1024)
    sum_vectors(int length, int add, const double* where, double* out,
                const typename Operand::Element*... operands) {
    const long long network = blockIdx.x;
    if (where && !where[network]) return;
    double totals[N_RESULTS] = {};
#pragma unroll 8
    for (int i = threadIdx.x; i < length; i += blockDim.x) {
        const Tuple<N_RESULTS> terms =
            as_tuple(formula(Operand::read(operands, network, network * length + i)...));
#pragma unroll
        for (int r = 0; r < N_RESULTS; r++) totals[r] += terms.values[r];
    }
#pragma unroll
    for (int r = 0; r < N_RESULTS; r++) {
        const double total = block_sum(totals[r]);
        double& place = out[r * gridDim.x + network];
        if (threadIdx.x == 0) place = add ? place + total : total;
    }
}

// One network's column of a table, held in registers and written back when the statement ends.
template <int N_FIELDS>
struct Column {
    double* first;
    int stride;
    Tuple<N_FIELDS> record;

    __device__ Column(double* first, int stride) : first(first), stride(stride) {
#pragma unroll
        for (int field = 0; field < N_FIELDS; field++) record.values[field] = first[field * stride];
    }

    __device__ ~Column() {
#pragma unroll
        for (int field = 0; field < N_FIELDS; field++) first[field * stride] = record.values[field];
    }

    __device__ Tuple<N_FIELDS>& fields() { return record; }
};

template <int N_FIELDS>
struct Table {
    using Element = double;
};

// Each table is (N_FIELDS, networks). Launch: a thread per network.
template <int... N_FIELDS>
__global__ void apply_to_records(int n_networks, typename Table<N_FIELDS>::Element*... tables) {
    const int network = blockIdx.x * blockDim.x + threadIdx.x;
    if (network < n_networks) formula(Column<N_FIELDS>(tables + network, n_networks).fields()...);
}
