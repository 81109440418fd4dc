import subprocess
import sys

SCRIPT = """
from numba.core.dispatcher import Dispatcher
import gc, driftrec
from driftrec.cli import app

def loaded():
    return sum(len(each.signatures) for each in gc.get_objects() if isinstance(each, Dispatcher))

app(["compile"], standalone_mode=False)
before = loaded()
with driftrec.Recommender() as model:
    model.learn(["ann", "bob", "bob"], ["x", "x", "y"], [5, 4, 1])
    model.recommend("ann")
    model.similar("x")
    model.predict("ann", "y")
print(before > 20, loaded() - before)
"""


def test_learning_and_asking_need_no_kernel_that_compile_left_out():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True 0\n"
