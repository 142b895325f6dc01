"""Stand-ins for a framework, and for the child process that it runs in."""

import os
import sys
import tempfile
from contextlib import nullcontext

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.extras import cause
from fqtool.core.conversion.child import FrameworkError
from support.graphs import call
from support.paths import EXAMPLES

MODEL = (EXAMPLES / "fashion_mnist" / "model.tflite").read_bytes()


class Scripted:
    """Converts anything to the example model, and misbehaves as the text in the source file says."""

    def __init__(self, job):
        self.script = job.path.read_text()

    def convert(self):
        print("chatter\n" * 50_000)
        os.write(1, b"native chatter\n")
        print("scratch", tempfile.mkdtemp(), flush=True)
        if self.script == "crash":
            print("F0000 00:00:17.1 42 pass.cc:7] Check failed: rank == 4\n@ 0x7f stack", file=sys.stderr, flush=True)
            os._exit(134)
        if self.script == "raise":
            raise RuntimeError('<unknown>:0: error: loc(callsite("a" at "b")): \'tf.Foo\' op is odd\n' + "note\n" * 999)
        if self.script == "refuse":
            raise InputError("no good")
        return MODEL, []

    def run(self, signature, inputs):
        if self.script == "picky":
            raise ValueError("pixels must be sorted")
        right = call(MODEL, signature, **inputs)["probabilities"]
        wrong = {"off": right * 1.1, "nan": right * np.nan, "shape": right[0]}
        return {"probabilities": wrong.get(self.script, right)}


class InProcess:
    """A child that is no process, which spares each test the seconds that a framework takes to start."""

    def create(self, factory, *arguments):
        self.subject = self._guarded(factory, arguments)

    def call(self, method, *arguments):
        return self._guarded(getattr(self.subject, method), arguments)

    def _guarded(self, function, arguments):
        try:
            return function(*arguments)
        except InputError:
            raise
        except Exception as error:
            raise FrameworkError(cause(error)) from error


def convert_in_process(monkeypatch):
    monkeypatch.setattr("fqtool.core.conversion.pipeline.child_process", lambda log: nullcontext(InProcess()))
