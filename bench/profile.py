"""`python -m bench.profile`: where an LM trial's time goes on the GPU, kernel by kernel."""

from collections import Counter

from torch.profiler import ProfilerActivity, profile

from bench.cases import GPU_ITERATION_CASES, ITERATION_CASES
from gpu_mlp import train


def kernel_times(fit):
    """Microseconds per trial in each kernel. PyTorch's profiler sees every library's kernels."""
    fit()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        n_trials = fit()
    times = Counter()
    for event in trace.key_averages():
        name = event.key.removeprefix("void ").partition("<")[0].partition("(")[0].strip()
        times[name] += event.device_time_total / n_trials
    return times


def main():
    for case in ITERATION_CASES + GPU_ITERATION_CASES:
        X, Y = case.data()

        def fit(case=case, X=X, Y=Y):
            n_iter = 50 if case.n_rows < 10**5 else 10
            return train(
                case.network("cuda"), X, Y, max_iter=n_iter, tol=0, gradient_tol=0
            ).n_trials

        times = kernel_times(fit)
        shares = ", ".join(f"{name} {time:,.0f}" for name, time in times.most_common() if time >= 1)
        print(f"{case}: {times.total():,.0f} microseconds per trial: {shares}", flush=True)


if __name__ == "__main__":
    main()
