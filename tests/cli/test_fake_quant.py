from pathlib import Path

import numpy as np
import pytest

from fqtool.core.kernels.backends import gpu_problem
from support.kernels import CUDA_BACKENDS, assert_same_bits, using

X = np.float32([[-2, 0.25, 1], [0.5, 1.75, 6]])


@pytest.fixture
def run(fqtool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", X)
    return lambda *options: fqtool("fake-quant", "in.npy", "-o", "out.npy", *options)


def test_it_writes_the_result_and_prints_the_range_and_the_error(run):
    done = run("--min", "-1.2", "--max", "1.8", "--num-bits", "2")
    assert (done.returncode, done.stderr) == (0, "")
    expected = np.float32([[-1, 0, 1], [1, 2, 2]])
    assert_same_bits(np.load("out.npy"), expected)
    noise = np.square(expected - X)
    assert done.stdout.splitlines()[1:] == [
        "  Nudged range: [-1.0, 2.0], scale 1.0, zero point 1",
        f"  Error: largest 4, RMS {noise.mean() ** 0.5:.6g}, SQNR {10 * np.log10((X * X).sum() / noise.sum()):.1f} dB",
        "  Outside the range: 2 of 6 values",
    ]


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("", "Nudged range: [-6.0235295, 5.9764705], scale 0.047058824, zero point 128"),
        ("--num_bits 2 --narrow_range --device CPU", "Nudged range: [-6.0, 6.0], scale 6.0, zero point 2"),
        ("--min data --max 1 --num-bits 2", "Nudged range: [-2.0, 1.0], scale 1.0, zero point 2"),
        ("--axis 0 --num-bits 2", "Nudged range of channel 1: [0.0, 6.0], scale 2.0, zero point 0"),
    ],
)
def test_ranges(run, options, line):
    assert line in run(*options.split()).stdout


@pytest.mark.parametrize("maximum", ["3,6,1.5", "max.npy"])
def test_a_range_for_each_channel(run, maximum):
    np.save("max.npy", [3, 6, 1.5])
    assert run("--axis", "-1", "--min", "0", "--max", maximum, "--num-bits", "2").returncode == 0
    assert np.load("out.npy").tolist() == [[0, 0, 1], [1, 2, 1.5]]


def test_many_channels_are_summarised_and_may_be_all_zero(run):
    np.save("in.npy", np.arange(20) * 255)
    assert "and 12 more; the scales go from 0.0 to 19.0" in run("--axis", "0").stdout
    assert np.load("out.npy").tolist() == list(range(0, 20 * 255, 255))


def test_values_that_are_not_finite_stay_out_of_the_range_and_the_error(run):
    np.save("in.npy", [np.nan, np.inf, 3, 1.25])
    done = run("--min", "data", "--max", "data", "--num-bits", "2")
    assert_same_bits(np.load("out.npy"), np.float32([np.nan, 3, 3, 1]))
    assert "largest 0.25," in done.stdout
    assert "leaves out the 2 values" in done.stderr


@pytest.mark.parametrize("x", [np.zeros((0, 3)), np.array(1.0), np.zeros(4), np.asfortranarray(X).astype(">f2")])
def test_unusual_arrays(run, x):
    np.save("in.npy", x)
    assert run("--min", "-32", "--max", "31.75").returncode == 0
    assert_same_bits(np.load("out.npy"), x.astype(np.float32))


def test_a_range_without_zero_gets_a_warning_even_when_quiet(run):
    done = run("--min", "1", "--max", "3", "--quiet")
    assert done.stdout == ""
    assert "shifted" in done.stderr


def assert_refused(done, message):
    assert done.returncode == 2
    assert message in done.stderr
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--min 2 --max 1", "--min must be less than --max, but they are 2.0 and 1.0"),
        ("--min 0 --max 0", "--min must be less than --max"),
        ("--min 0,5 --max 1 --axis 0", "in channel 1"),
        ("--min -3e38 --max 3e38", "too far apart"),
        ("--min 0 --max 1e-37", "too close"),
        ("--min nan", "--min has a value that is not finite"),
        ("--max 1e99", "--max has a value that is not finite"),
        ("--min low", '--min is "low"'),
        ("--min 1,2", "add --axis"),
        ("--min 0,0 --axis 1", "one for each of the 3 channels"),
        ("--min none.npy", "none.npy does not exist"),
        ("--axis 2", "in.npy: axis 2 does not exist"),
        ("--num-bits 17", "--num-bits"),
        ("-o in.npy", "is also an input"),
    ],
)
def test_bad_options(run, options, message):
    assert_refused(run(*options.split()), message)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "in.npy does not exist"),
        (lambda path: path.write_bytes(b""), "cannot read in.npy as an .npy file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "cannot read in.npy as an .npy file"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"}", b"(")), "cannot read in.npy as an .npy file"),
        (lambda path: np.save(path, np.array([{}])), "cannot read in.npy as an .npy file"),
        (lambda path: np.save(path, ["a"]), "in.npy must hold real numbers"),
    ],
)
def test_bad_files(run, spoil, message):
    spoil(Path("in.npy"))
    assert_refused(run(), message)


def test_cuda_without_a_gpu_is_refused(run):
    if not gpu_problem():
        pytest.skip("there is a GPU")
    assert_refused(run("--device", "cuda"), "cannot use --device cuda: CuPy")


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
@pytest.mark.parametrize("options", [(), ("--axis", "1")])
def test_cuda_gives_what_the_cpu_does(run, backend, options):
    printed, expected = run(*options).stdout, np.load("out.npy")
    with using(backend):
        assert run(*options, "--device", "cuda").stdout == printed
    assert_same_bits(np.load("out.npy"), expected)
