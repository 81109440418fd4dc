from driftrec.compute import jit


def test_a_kernel_is_compiled_again_when_a_formula_anywhere_changes(tmp_path, monkeypatch):
    files = {
        "a/kernel.py": "from driftrec.b.direct import (\n    one,\n)\n",
        "b/direct.py": "from driftrec.c import unused, formulas as f\n",
        "c/formulas.py": "RATE = 1\n",
        "a/neighbour.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path)

    def key():
        return jit.source_hash.__wrapped__(tmp_path / "a/kernel.py")

    first = key()
    (tmp_path / "a/neighbour.py").write_text("RATE = 2\n")
    assert key() == first
    (tmp_path / "c/formulas.py").write_text("RATE = 2\n")
    assert key() != first
