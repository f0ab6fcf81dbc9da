"""Makes a real GPU run the code of an older workstation card, though not at that card's speed."""


def impersonate(architecture):
    """Call it before any use of CuPy, which remembers the architecture that it first finds.

    CuPy has no public way to choose one. `test_gpu.py` checks that this one took effect.
    """
    from cupy.cuda import compiler, runtime

    def properties(index, true_properties=runtime.getDeviceProperties):
        found = true_properties(index)
        name = found["name"] + f" as compute_{architecture}".encode()
        return found | {"name": name, "singleToDoublePrecisionPerfRatio": 64}

    compiler._get_arch, compiler._use_ptx = lambda: architecture, True
    runtime.getDeviceProperties = properties
