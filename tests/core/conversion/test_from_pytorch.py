import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.conversion import convert
from fqtool.core.graph.reader import read_model
from support.commands import run_program
from support.graphs import call

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def export(torch, path, module, *args, kwargs=None, **options):
    torch.export.save(torch.export.export(module, args, kwargs, **options), path)
    return path


def test_a_convolutional_network_by_the_command(torch, tmp_path):
    nn, image = torch.nn, torch.rand(1, 3, 8, 8)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(144, 2)]
    module = nn.Sequential(*layers).eval()
    done = run_program("convert", export(torch, tmp_path / "model.pt2", module, image), "-o", tmp_path / "out.tflite")
    assert (done.returncode, done.stderr) == (0, "")
    assert "output_0: SQNR" in done.stdout
    result = call((tmp_path / "out.tflite").read_bytes(), input=image.numpy())["output_0"]
    np.testing.assert_allclose(result, module(image).detach(), atol=1e-5)


def test_names_integers_constants_and_dynamic_axes(torch, tmp_path, in_process):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(10, 4)

        def forward(self, tokens, times, *, mask):
            vectors = self.table(tokens) * mask[..., None] * times
            return {"vectors": vectors, "best": vectors.argmax(-1)}

    module, tokens, mask = Model().eval(), torch.tensor([[3, 9, 1]]), torch.tensor([[1, 0.5, 2]])
    length = {1: torch.export.Dim("length")}
    shapes = {"tokens": length, "times": None, "mask": length}
    path = export(torch, tmp_path / "model.pt2", module, tokens, 3, kwargs={"mask": mask}, dynamic_shapes=shapes)
    done = convert(path)
    results = call(done.model, tokens=tokens.int().numpy(), mask=mask.numpy())
    for name, expected in module(tokens, 3, mask=mask).items():
        np.testing.assert_allclose(results[name], expected.detach(), atol=1e-5)
    assert len(done.outputs) == 2
    assert ['"tokens" has 32 bits' in done.notes[0].text, "dynamic axes" in done.notes[1].text] == [True, True]


def test_tensors_are_named_after_their_modules(torch, tmp_path, in_process):
    nn = torch.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.ModuleList(nn.ModuleDict({"norm": nn.LayerNorm(8), "fc": nn.Linear(8, 8)}) for _ in "ab")

        def forward(self, x):
            for each in self.layer:
                x = each["fc"](each["norm"](x))
            return x.tanh()

    graph = read_model(convert(export(torch, tmp_path / "model.pt2", Model().eval(), torch.rand(1, 3, 8))).model)
    kinds = ("RSQRT", "FULLY_CONNECTED")
    names = {kind: [op.key.split("/")[0] for op in graph.operators() if op.kind == kind] for kind in kinds}
    assert names == {"RSQRT": ["layer.0.norm", "layer.1.norm"], "FULLY_CONNECTED": ["layer.0.fc", "layer.1.fc"]}


@pytest.mark.parametrize("layer", ["Dropout", "BatchNorm1d"])
def test_a_program_in_training_mode(torch, tmp_path, in_process, layer):
    module = torch.nn.Dropout() if layer == "Dropout" else torch.nn.BatchNorm1d(4)
    with pytest.raises(InputError, match=r"training mode.*model\.eval"):
        convert(export(torch, tmp_path / "model.pt2", module, torch.rand(2, 4)))


def test_an_operator_that_the_converter_lacks(torch, tmp_path, in_process):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.special.bessel_j0(x)

    with pytest.raises(InputError, match=r"the converter failed on .*bessel_j0") as caught:
        convert(export(torch, tmp_path / "model.pt2", Model(), torch.rand(2)))
    assert len(str(caught.value).splitlines()) == 2


def test_a_damaged_file(tmp_path, in_process):
    (tmp_path / "model.pt2").write_bytes(b"half a model")
    with pytest.raises(InputError, match=r"cannot load .* as a PyTorch program"):
        convert(tmp_path / "model.pt2")
