import re

import numpy as np
import pytest

from fqtool import quantize, verify_models
from fqtool.core.base.errors import InputError
from fqtool.core.conversion import convert
from fqtool.core.graph.reader import read_model
from support.commands import run_program
from support.graphs import call
from support.paths import EXAMPLES, ROOT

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


def test_the_manuals_route_for_quantized_training_keeps_what_was_learned(torch, tmp_path, monkeypatch, in_process):
    import litert_torch
    from litert_torch.quantize.quant_config import QuantConfig

    nn, example = torch.nn, EXAMPLES / "fashion_mnist"
    images = torch.tensor(np.load(example / "eval.npz")["image"]).permute(0, 3, 1, 2).contiguous()
    labels = torch.tensor(np.load(example / "labels.npy"))

    def train(module):
        optimizer = torch.optim.Adam(module.parameters(), 3e-3)
        for rows in torch.randint(400, (60, 32)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(images[rows]), labels[rows]).backward()
            optimizer.step()

    blocks = [each for size in (1, 8) for each in (nn.Conv2d(size, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())]
    train(model := nn.Sequential(*blocks, nn.Flatten(), nn.Linear(288, 10)))
    monkeypatch.chdir(tmp_path)
    script = re.search(r"## PyTorch.*?```python\n(.*?)```", (ROOT / "docs" / "qat.md").read_text("utf-8"), re.S)[1]
    exec(script, names := {"model": model, "images": images[:32], "train": train})

    trained, unseen = convert("qat.pt2").model, images[400:].numpy()
    done = quantize(trained, calib=images[:32].numpy() / 2, fully_quantize=True)  # Too dark, had it any say.
    layers = [op for op in read_model(done.model).operators() if len(op.inputs) == 3]
    nodes = names["rounded"].graph.nodes
    ranges = [node.args[1] for node in nodes if ".quantize_per_tensor" in str(node.target)]
    channels = [getattr(names["rounded"], n.args[1].target) for n in nodes if ".quantize_per_channel" in str(n.target)]
    stored = [layers[0].inputs[0], *(op.outputs[0] for op in layers)]
    assert {each.quantization.scale[0] for each in stored} == set(np.float32(ranges))
    for op, scales in zip(layers, channels, strict=True):
        np.testing.assert_allclose(op.inputs[1].quantization.scale, scales, rtol=1e-6)

    report = verify_models(trained, done.model, unseen, labels=labels[400:].numpy(), min_sqnr=35)
    assert report.passed
    assert report.accuracy.quantized > 0.6
    config = QuantConfig(pt2e_quantizer=names["quantizer"])
    theirs = litert_torch.convert(names["rounded"], (images[:1],), quant_config=config).model_content()
    assert verify_models(trained, bytes(theirs), unseen, min_sqnr=35, ignore_interface=True).passed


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
