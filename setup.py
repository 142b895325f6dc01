"""Builds the optional C extension. Everything else about the package is in pyproject.toml."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

SOURCES = Path("core/kernels/csrc")
# The stable ABI has had the buffer protocol since Python 3.11.
STABLE_ABI = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")

# No flag may change a result: fused multiply-adds and "fast math" would break the match with TensorFlow.
FLAGS = {
    "msvc": ["/O2", "/std:c11", "/fp:precise"],
    "unix": ["-O3", "-std=c11", "-g0", "-fno-fast-math", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"],
}
# The loops are built again for each of these, and the extension picks one when it is loaded.
X86_FLAGS = {
    "avx2": {"msvc": ["/arch:AVX2"], "unix": ["-mavx2"]},
    "avx512": {
        "msvc": ["/arch:AVX512"],
        "unix": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"],
    },
}


class BuildKernels(build_ext):
    def build_extension(self, ext):
        family = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        ext.extra_compile_args = FLAGS[family]
        is_x86 = self.plat_name.endswith(("x86_64", "amd64"))
        for name, flags in X86_FLAGS.items() if is_x86 else ():
            try:
                ext.extra_objects += self.compiler.compile(
                    [str(SOURCES / "loops.c")],
                    output_dir=str(Path(self.build_temp, name)),
                    macros=[("INSTRUCTION_SET", name)],
                    extra_postargs=FLAGS[family] + flags[family],
                )
                ext.define_macros.append((f"WITH_{name.upper()}", "1"))
            except CompileError as error:
                self.warn(f"leaving out the {name} kernels: {error}")
        super().build_extension(ext)


class BuildModules(build_py):
    def find_package_modules(self, package, package_dir):
        """The repository's root is the package, but this file is no part of it."""
        found = super().find_package_modules(package, package_dir)
        return [entry for entry in found if entry[:2] != ("fqtool", "setup")]


setup(
    ext_modules=[
        Extension(
            "fqtool.core.kernels._native",
            sources=[(SOURCES / name).as_posix() for name in ("module.c", "loops.c")],
            depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
            libraries=[] if sys.platform == "win32" else ["m"],
            py_limited_api=STABLE_ABI,
            optional=True,  # Without a compiler, the NumPy back end does the work.
        )
    ],
    cmdclass={"build_ext": BuildKernels, "build_py": BuildModules},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
