// One update of the weights from a batch's gradient. The host supplies rule_formula and
// gain_formula, with N_MEMORIES and N_GAIN_MEMORIES; backends/optimiser.py describes the arrays.

#include "tape.cuh"

// One network's share of a Rule.
template <int MEMORIES>
struct Rule {
    const Real* numbers;
    Real *values, *memory;
    int length;

    __device__ Rule(const Real* numbers, Real* values, Real* memory, int length, long long network)
        : numbers(numbers),
          values(values + network * length),
          memory(memory + network * MEMORIES * length),
          length(length) {}

    template <class Formula>
    __device__ void apply(Formula formula, int i, Real gradient, Real t, Real loss_rose) const {
        Tuple<MOST_NUMBERS> self = {{t, loss_rose}};
#pragma unroll
        for (int n = 2; n < MOST_NUMBERS; n++) self.values[n] = numbers[n];
        auto recall = [&](int n) { return memory[(long long)n * length + i]; };
        Tuple<1 + MEMORIES> result;
        if constexpr (MEMORIES == 0) result = as_tuple(formula(self, values[i], gradient));
        if constexpr (MEMORIES == 1) result = formula(self, values[i], gradient, recall(0));
        if constexpr (MEMORIES == 2)
            result = formula(self, values[i], gradient, recall(0), recall(1));
        if constexpr (MEMORIES == 3)
            result = formula(self, values[i], gradient, recall(0), recall(1), recall(2));
        values[i] = result.values[0];
#pragma unroll
        for (int n = 1; n <= MEMORIES; n++) memory[(n - 1LL) * length + i] = result.values[n];
    }
};

// One network's share of an Optimiser.
struct Updater {
    const int* table;
    Real* weights;
    Rule<N_MEMORIES> rule;
    Rule<N_GAIN_MEMORIES> gains;
    const Real *decay, *push, *mask;
    Real loss_rose;

    // `partials` is (n_partials, n_weights). Thread `first` of `stride` threads does its share;
    // with gains they must be one block.
    template <bool GAINS, class Sum>
    __device__ void update(const Sum* partials, int n_partials, Real scale, Real t, int first,
                           int stride) const {
        auto gradient = [&](int i) {
            Real total = 0;
#pragma unroll 8
            for (int part = 0; part < n_partials; part++)
                total += Real(partials[(long long)part * rule.length + i]);
            return scale * total + (decay ? decay[i] * weights[i] : Real(0)) +
                   (push ? push[i] : Real(0));
        };
        auto is_free = [&](int i) { return !mask || mask[i]; };
        auto step = [&](int i, Real g) {
            if (is_free(i))
                rule.apply([](auto& self, auto... x) { return rule_formula(self, x...); }, i, g, t,
                           loss_rose);
        };
        int first_plain = 0;
        if constexpr (GAINS) {
            const Layout layout = read_layout(table);
            for (int layer = 0; layer < layout.n_layers - 1; layer++) {
                const Link link = read_link(table, layer);
                for (int j = first; j < link.n_out; j += stride) {
                    auto index = [&](int i) {
                        return i < link.n_in ? link.weights + j * link.n_in + i : link.biases + j;
                    };
                    const int unit = link.target + j - layout.n_inputs;
                    Real by_gain = 0;
                    bool all_free = true;
                    for (int i = 0; i <= link.n_in; i++) {
                        const Real g = gradient(index(i));
                        by_gain += rule.values[index(i)] * g;
                        all_free &= is_free(index(i));
                        step(index(i), gains.values[unit] * g);
                    }
                    if (all_free)
                        gains.apply([](auto& self, auto... x) { return gain_formula(self, x...); },
                                    unit, by_gain, t, loss_rose);
                    for (int i = 0; i <= link.n_in; i++)
                        weights[index(i)] = gains.values[unit] * rule.values[index(i)];
                }
                first_plain = link.biases + link.n_out;
            }
        }
        for (int i = first_plain + first; i < rule.length; i += stride) {
            step(i, gradient(i));
            if (GAINS) weights[i] = rule.values[i];
        }
    }
};
