"""Every kernel compiles under NVRTC for every architecture, and the hot ones fit in registers."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

import pytest

from gpu_mlp.backends.cuda import batch, cholesky
from gpu_mlp.backends.cuda.products import pairs_program
from gpu_mlp.backends.cuda.programs import OPTIONS, Program
from gpu_mlp.backends.cuda.sweeper import LONG_BLOCK
from gpu_mlp.cli.devices import exercise
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.formulas.losses import CROSS_ENTROPIES, squared_error
from gpu_mlp.solvers.base import Progress
from gpu_mlp.solvers.levenberg_marquardt import State, judge_classic
from tests.conftest import emulate
from tests.emulator.cards import CARDS
from tests.emulator.kernels import SAFE_THREADS
from tests.formulas.test_parsing import everything
from tests.tiers import slow_except

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC, from the `test` extra")

KERNELS = Path(__file__).parents[3] / "kernels"
BLOCK_REGISTERS, STATIC_SHARED_BYTES = 2**16, 48 * 2**10  # On every architecture.


@cache
def compile_program(program, architecture):
    """The assembler's report, and the PTX."""
    _, handle = nvrtc.nvrtcCreateProgram(
        program.source().encode(), program.file.encode(), 0, [], []
    )
    nvrtc.nvrtcAddNameExpression(handle, program.kernel.encode())
    flags = [*OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v", "--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(flags), [flag.encode() for flag in flags])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(handle)[1]
    nvrtc.nvrtcGetProgramLog(handle, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert b"warning" not in log, log.decode()
    ptx = b" " * nvrtc.nvrtcGetPTXSize(handle)[1]
    nvrtc.nvrtcGetPTX(handle, ptx)
    nvrtc.nvrtcDestroyProgram(handle)
    return log.decode().rstrip("\0"), ptx.decode()


def sweep_program(real, hidden, output="identity", loss=squared_error, chunks=1):
    formulas = (
        ("hidden_formula", tuple(ACTIVATIONS[name].formula for name in hidden.split())),
        ("output_formula", ACTIVATIONS[output].formula),
        ("loss_formula", loss),
    )
    return Program("sweep.cu", f"sweep_rows<{chunks}, false>", real, formulas)


@pytest.fixture(scope="module")
def programs():
    """Those that fits launch, and those that only larger or other fits would."""
    found = {cholesky.WRITE_DAMPED, cholesky.ACCEPT_SOLUTIONS}
    judging = f"apply_to_records<{len(fields(State))}, {len(fields(Progress))}>"
    found.add(Program("vectors.cu", judging, formulas=(("formula", judge_classic),)))
    with pytest.MonkeyPatch.context() as monkeypatch:
        emulate(monkeypatch)
        launch = cholesky.Device.launch

        def record(device, program, *arguments):
            found.add(program)
            launch(device, program, *arguments)

        monkeypatch.setattr(cholesky.Device, "launch", record)
        for dtype in ("float64", "float32"):
            list(exercise("cuda", dtype))
    for short, long in [
        ("sweep_rows<1,", f"sweep_rows<{LONG_BLOCK},"),
        ("pass_batch<1>", f"pass_batch<{batch.LONG_BLOCK}>"),
    ]:
        for one, other in ((short, long), (long, short)):
            found |= {replace(each, kernel=each.kernel.replace(one, other)) for each in found}
    return list(found)


@pytest.fixture(scope="module")
def units(programs):
    """Those that between them compile all: each builds every plain kernel in its file."""
    by_source = {
        (each.source(), each.kernel if "<" in each.kernel else ""): each for each in programs
    }
    templated = {source for source, kernel in by_source if kernel}
    return [
        each for (source, kernel), each in by_source.items() if kernel or source not in templated
    ]


def inner_loops(ptx):
    """The text from a label to a branch back to it, where that holds no other such."""
    for entry in ptx.split(".entry")[1:]:
        spans = [
            (start, branch.start())
            for branch in re.finditer(r"bra(?:\.uni)?\s+(\S+);", entry)
            if 0 <= (start := entry.find(f"{branch[1]}:")) < branch.start()
        ]
        for start, end in spans:
            if not any(start < other and last < end for other, last in spans):
                yield entry.partition("(")[0], entry[start:end]


def check_inner_loops(ptx):
    """A float32 product has no float64 beside it, and other float32 work only a running sum."""
    for kernel, loop in inner_loops(ptx):
        wide = set(re.findall(r"\b(add|sub|mul|fma|div|sqrt|mma|cvt)\.\S*f64", loop))
        if re.search(r"\bmma\.\S*f32", loop):
            assert not wide, kernel
        elif re.search(r"\b(mul|fma)\.\S*f32", loop):
            assert wide <= {"add", "cvt"}, kernel


def check_resources(report, ptx, architecture):
    """A block of the most threads that each kernel allows must fit on a multiprocessor.

    The emulator refuses a launch of more than that.
    """
    shared_limit = min(
        [STATIC_SHARED_BYTES, *(c.shared_bytes for c in CARDS if c.architecture == architecture)]
    )
    heads = [entry.partition("{")[0] for entry in ptx.split(".entry ")[1:]]
    assert heads
    for head in heads:
        name, bound = head.partition("(")[0], re.search(r"\.maxntid (\d+)", head)
        usage = re.search(rf"entry function '{name}'.*?Used (\d+) registers([^\n]*)", report, re.S)
        registers = -(-int(usage[1]) // 8) * 8  # They are handed out in eights.
        assert registers * (int(bound[1]) if bound else SAFE_THREADS) <= BLOCK_REGISTERS, name
        assert sum(map(int, re.findall(r"(\d+) bytes smem", usage[2]))) <= shared_limit, name


@pytest.mark.slow
def test_no_kernel_escapes_this_gate(programs):
    source = "".join(path.read_text() for path in KERNELS.glob("*.cu"))
    written = set(re.findall(r"__global__ void (?:__launch_bounds__\([^)]*\)\s+)?(\w+)", source))
    assert written == {program.kernel.partition("<")[0] for program in programs}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 120])
def test_every_kernel_compiles_and_keeps_to_registers(units, architecture):
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda program: compile_program(program, architecture)[0], units))
    for program, report in zip(units, reports, strict=True):
        local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", report)
        assert local_bytes, report
        check_resources(*compile_program(program, architecture), architecture)
        if architecture in (86, 89, 90):
            assert set(local_bytes) == {"0"}, f"{program.kernel} in {program.real}:\n{report}"
            if program.real == "float":
                check_inner_loops(compile_program(program, architecture)[1])


@pytest.mark.parametrize("name", slow_except(["tanh"], ACTIVATIONS))
def test_every_formula_compiles_and_float32_stays_float32(name):
    program = sweep_program("float", name, name, CROSS_ENTROPIES.get(name, squared_error))
    ptx = compile_program(program, 86)[1]
    # The only float64 arithmetic is the loss's sum; sine reduces huge arguments in float64 too.
    allowed = {"add", "mul"} if name == "sine" else {"add"}
    assert set(re.findall(r"\b(add|sub|mul|fma|div|sqrt|mma)\.\S*f64", ptx)) <= allowed


@pytest.mark.parametrize("real", ["float", "double"])
def test_layers_of_different_activations_keep_to_registers(real):
    report = compile_program(sweep_program(real, "tanh relu silu tanh", chunks=LONG_BLOCK), 86)[0]
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report


def test_all_that_a_users_formula_may_hold_compiles():
    formulas = (("hidden_formula", (everything,)), *sweep_program("float", "tanh").formulas[1:])
    compile_program(Program("sweep.cu", "sweep_rows<1, false>", "float", formulas), 86)


@pytest.mark.parametrize(
    "program",
    [pairs_program("multiply_pairs", "float"), Program("dual.cu", "dual_matrix", "float")],
    ids=["pairs", "dual"],
)
def test_float32_products_use_tensor_cores_and_no_float64(program):
    ptx = compile_program(program, 86)[1]
    (body,) = (
        entry for entry in ptx.split(".entry")[1:] if program.kernel in entry.partition("(")[0]
    )
    assert "mma.sync" in body
    assert not re.search(r"\b(add|sub|mul|fma|mma)\.\S*f64", body)
