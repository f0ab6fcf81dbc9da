from bench.publishing import PAGE
from bench.roofline import estimates


def test_the_manual_has_an_estimate_for_every_benchmark_case():
    assert estimates() in PAGE.read_text("utf-8"), "Paste in what python -m bench.roofline prints."
