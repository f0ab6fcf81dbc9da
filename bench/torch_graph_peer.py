"""PyTorch's fused Adam, with each step replayed as a CUDA graph."""

import torch

from bench.torch_peer import build_model

NAME = "PyTorch graph"


def make_adam_epoch(network, X, Y, batch_size):
    """As `jax_peer.make_adam_epoch`."""
    model, X, Y = build_model(network, X, Y)
    adam = torch.optim.Adam(model.parameters(), fused=True, capturable=True)
    rows, total = (
        torch.zeros(batch_size, dtype=torch.int64, device="cuda"),
        torch.zeros((), device="cuda"),
    )

    def step():
        loss = torch.nn.functional.mse_loss(model(X[rows]), Y[rows], reduction="sum") / (
            2 * batch_size
        )
        loss.backward()
        adam.step()
        total.add_(loss.detach())

    start = [parameter.detach().clone() for parameter in model.parameters()]
    with torch.cuda.stream(
        torch.cuda.Stream()
    ):  # Capture needs one step before it, off the main stream.
        step()
    torch.cuda.synchronize()
    adam.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for parameter, values in zip(model.parameters(), start, strict=True):
        parameter.data.copy_(values)
        for memory in adam.state[parameter].values():
            memory.zero_()

    def epoch(order, _captured=step):  # The graph points into tensors that only `step` keeps alive.
        total.zero_()
        for batch in order.split(batch_size):
            rows.copy_(batch)
            graph.replay()
        return float(total) * batch_size / len(order)

    return epoch, lambda order: torch.tensor(order, device="cuda")
