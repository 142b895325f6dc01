"""Build shared libraries with kernels of custom operators."""

import subprocess

from support.models import Net
from support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "custom_op"
SOFTSIGN = (EXAMPLE / "softsign.c").read_text()


def compile_library(folder, source=SOFTSIGN, name="kernel"):
    (folder / f"{name}.c").write_text(source)
    library = folder / f"lib{name}.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{EXAMPLE}", folder / f"{name}.c", "-o", library], check=True)
    return library


def custom_model(code="Softsign"):
    """A custom operator between two dense layers. Returns the content, samples, and what softsign would give."""
    net = Net()
    hidden = net.op("CUSTOM", [net.dense(net.input("x", 1, 16), 16)], name="custom")
    net.operators[-1].custom_code = code
    model, samples = net.model(net.dense(hidden, 4, name="y")), net.samples(64)
    (w1, b1), (w2, b2) = ([t.data for t in net.operators[n].inputs[1:]] for n in (0, 2))
    inner = samples["x"] @ w1.T + b1
    return model, samples, inner / (1 + abs(inner)) @ w2.T + b2
