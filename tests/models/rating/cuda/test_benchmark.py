"""Time on a GPU is scarce, so the benchmark must not be found broken there."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu as benchmark
from driftrec.models.rating.cuda import learner


def test_the_kernels_and_their_benchmark_need_only_the_numeric_packages():
    others = "confluent_kafka duckdb fastapi msgspec pooch pydantic_settings redis river typer"
    program = f"""import sys
sys.modules.update(dict.fromkeys({others.split()}))
import benchmarks.gpu, driftrec.models.rating.cuda.learner"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[4], check=True)


def test_the_benchmark_prints_both_tables(gpu, monkeypatch, capsys):
    pytest.importorskip("river")
    pytest.importorskip("benchmarks.common")
    monkeypatch.delenv("DRIFTREC_DATA", raising=False)
    monkeypatch.setattr(benchmark, "open_gpu", learner.open_gpu)
    benchmark.main(["--candidates", "2", "--embedding-size", "16", "--events", "16"])
    lines = capsys.readouterr().out.splitlines()
    candidates, *runs = (line.strip("| ").split(" | ") for line in lines if "| paper-1" in line)
    assert float(candidates[-1]) < 1e-4
    assert [run[1] for run in runs] == ["cpu", "cuda"] * 2
    assert float(runs[1][-1]) == pytest.approx(float(runs[0][-1]), abs=1e-3)
