"""PyTorch's fused Adam, with each step replayed as a CUDA graph; and with compiled passes too."""

import torch

from bench.torch_peer import build_model

NAME, COMPILED_NAME = "PyTorch graph", "torch.compile"


def make_adam_epoch(network, X, Y, batch_size, *, compiled=False):
    """As `jax_peer.make_adam_epoch`. On the CPU, where it can be checked, there is no graph."""
    model, X, Y = build_model(network, X, Y)
    adam = torch.optim.Adam(model.parameters(), fused=True, capturable=X.is_cuda)
    rows, total = X.new_zeros(batch_size, dtype=torch.int64), X.new_zeros(())

    def batch_loss():
        errors = torch.nn.functional.mse_loss(model(X[rows]), Y[rows], reduction="sum")
        return errors / (2 * batch_size)

    if compiled:
        torch.compiler.reset()  # Past a few shapes of one function, it would stop compiling.
        batch_loss = torch.compile(batch_loss, fullgraph=True, dynamic=False)

    def step():
        adam.zero_grad()
        loss = batch_loss()
        loss.backward()
        adam.step()
        total.add_(loss.detach())

    replay = captured(step, model, adam) if X.is_cuda else step

    def epoch(order, _captured=step):  # The graph points into tensors that only `step` keeps alive.
        total.zero_()
        for batch in order.split(batch_size):
            rows.copy_(batch)
            replay()
        return float(total) * batch_size / len(order)

    return epoch, lambda order: torch.tensor(order, device=X.device)


def captured(step, model, adam):
    """Capture needs a step before it, off the main stream, which is then undone."""
    start = [parameter.detach().clone() for parameter in model.parameters()]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    adam.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for parameter, values in zip(model.parameters(), start, strict=True):
        parameter.data.copy_(values)
        for memory in adam.state[parameter].values():
            memory.zero_()
    return graph.replay
