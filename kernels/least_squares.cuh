// One step of recursive least squares over blocks of weights, by one thread block, in float64:
//
//     G = ff I + J P J^T = L L^T,    U = L^-1 J P,    w -= U^T L^-1 e,    P = (P - U^T U) / ff + q
//     I
//
// P is block diagonal, and its update keeps only those blocks. The arrays: backends/optimiser.py.

#include "tape.cuh"

struct Member {
    int weight, unit, input, first, size, row;
};

struct LeastSquares {
    const Member* members;
    double* covariances;
    const double* numbers;
    double* scratch;
    int n_members, capacity;  // The most residuals in a batch.

    // Rows of J and of U have one more column: the residual, and L^-1 times it.
    __device__ double& jacobian(int r, int i) const {
        return scratch[(long long)r * (n_members + 1) + i];
    }
    __device__ double& gain(int r, int i) const { return jacobian(capacity + r, i); }
    __device__ double& innovation(int r, int s) const {
        return jacobian(2 * capacity, r * capacity + s);
    }

    // Call visit(i) for this thread's share of `count` items, then wait for all.
    template <class Visit>
    __device__ static void share(int count, Visit visit) {
        for (int i = threadIdx.x; i < count; i += blockDim.x) visit(i);
        __syncthreads();
    }

    // The residuals must be read before the deltas replace them.
    __device__ void read_residuals(const Tape<Real>& tape, const Layout& layout, int n_rows) const {
        share(n_rows * layout.n_outputs, [&](int r) {
            gain(r, n_members) = tape(PLANE_DELTA, layout.first_output() + r % layout.n_outputs,
                                      r / layout.n_outputs);
        });
    }

    __device__ void update(const Tape<Real>& tape, const Layout& layout, int n_rows,
                           Real* weights) const {
        const int n = n_rows * layout.n_outputs;
        const double variance = numbers[0], forgetting = numbers[1], noise = numbers[2];
        share(n * n_members, [&](int item) {
            const int r = item / n_members, row = r / layout.n_outputs;
            const Member member = members[item % n_members];
            jacobian(r, item % n_members) =
                tape(PLANE_SENSITIVITY + r % layout.n_outputs, member.unit, row) *
                tape(PLANE_VALUE, member.input, row);
        });
        share(n * n_members, [&](int item) {
            const int r = item / n_members, i = item % n_members;
            const Member member = members[i];
            // P is symmetric, and neighbouring threads read neighbouring columns.
            const double* column = covariances + members[member.first].row + (i - member.first);
            double total = 0;
            for (int k = 0; k < member.size; k++)
                total += column[k * member.size] * jacobian(r, member.first + k);
            gain(r, i) = total;
        });
        for (int item = threadIdx.x / WARP; item < n * n; item += blockDim.x / WARP) {
            double total = 0;
            for (int i = threadIdx.x % WARP; i < n_members; i += WARP)
                total += jacobian(item / n, i) * gain(item % n, i);
            total = warp_sum(total);
            if (threadIdx.x % WARP == 0)
                innovation(item / n, item % n) = total + (item / n == item % n ? forgetting : 0.0);
        }
        __syncthreads();

        // Eliminate G's columns, taking U along. Each row of G keeps its unscaled pivot.
        bool sound = true;
        for (int r = 0; r < n; r++) {
            const double pivot = innovation(r, r);
            sound &= pivot > 0 && pivot < 1e300;
            share(n_members + 1 + n, [&](int i) {
                const int column = i - n_members - 1;
                if (column >= 0 && column <= r) return;
                auto entry = [&](int s) -> double& {
                    return column < 0 ? gain(s, i) : innovation(s, column);
                };
                for (int s = r + 1; s < n; s++) entry(s) -= innovation(s, r) / pivot * entry(r);
                if (column < 0) entry(r) *= rsqrt(pivot);
            });
        }

        auto overlap = [&](int i, int k) {
            double total = 0;
            for (int r = 0; r < n; r++) total += gain(r, i) * gain(r, k);
            return total;
        };
        share(n_members, [&](int i) {
            const Member member = members[i];
            if (sound) weights[member.weight] -= overlap(i, n_members);
            // Forgetting must not blow P up where the data says nothing. J's first row is free now.
            if (i != member.first) return;
            double trace = 0;
            for (int k = i; k < i + member.size && forgetting < 1; k++)
                trace += covariances[members[k].row + k - i] - overlap(k, k);
            jacobian(0, i) = trace > forgetting * variance * member.size ? 1 : 1 / forgetting;
        });
        for (int i = threadIdx.x / WARP; i < n_members; i += blockDim.x / WARP) {
            const Member member = members[i];
            for (int k = member.first + threadIdx.x % WARP; k < member.first + member.size;
                 k += WARP) {
                double& entry = covariances[member.row + k - member.first];
                entry = sound
                            ? (entry - overlap(i, k)) * jacobian(0, member.first) + (i == k) * noise
                            : (i == k) * variance;
            }
        }
        __syncthreads();
    }
};
