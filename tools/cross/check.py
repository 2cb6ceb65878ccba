"""Cross-compile the kernels, and run the tests' outside answers through them under an emulator.

python tools/cross/check.py [arm] [windows-base] [windows-v3] [windows-v4] [-- pytest's arguments]

On Debian this needs g++-aarch64-linux-gnu and qemu-user for ARM; and for Windows clang-16,
g++-mingw-w64-x86-64-posix, wine and wine64.
"""

import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from remote import RemoteCore

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
EIGEN = distribution("cmeel-eigen").locate_file("cmeel.prefix/include/eigen3")
FLAGS = "-std=c++17 -O2 -DNDEBUG -DEIGEN_MPL2_ONLY -DEIGEN_DONT_PARALLELIZE -fopenmp-simd"
FLAGS += " -fno-math-errno -fno-trapping-math"
# clang, as the wheels use. MinGW's own g++ cannot align the stack for AVX on Windows.
MINGW = "/usr/lib/gcc/x86_64-w64-mingw32/12-posix"  # a name in which clang finds no version
WINDOWS = f"clang++-16 --target=x86_64-w64-mingw32 -Qunused-arguments -L{MINGW}"
WINDOWS += f" -isystem {MINGW}/include/c++ -isystem {MINGW}/include/c++/x86_64-w64-mingw32"
# Or Eigen takes clang for an old g++, and wraps its vectors in a way that AVX-512 rejects.
WINDOWS += " -U__GXX_ABI_VERSION -D__GXX_ABI_VERSION=1017"
LEVELS = {"base": "", "v3": "-march=x86-64-v3", "v4": "-march=x86-64-v4 -mprefer-vector-width=512"}
PLUGINS = ["-p", "kernel_coverage", "-p", "remote"]
TARGETS = {
    "arm": ("aarch64-linux-gnu-g++ -Wno-psabi", "qemu-aarch64"),
    **{f"windows-{level}": (f"{WINDOWS} {flags}", "wine") for level, flags in LEVELS.items()},
}


@cache
def build(target: str) -> list[str]:
    """The command that starts the target's kernels."""
    compiler, emulator = TARGETS[target]
    for program in (compiler.split()[0], emulator):
        if not shutil.which(program):
            sys.exit(f"{program} is not installed.\n\n{__doc__}")
    folder = CHECKOUT / "build" / "cross" / target
    (folder / "pybind11").mkdir(parents=True, exist_ok=True)
    for header in ("stl.h", "functional.h"):
        (folder / "pybind11" / header).touch()
    listings = sorted(CHECKOUT.glob("cpp/bindings/*.cpp"))
    (folder / "bindings.cpp").write_text("".join(f'#include "{path}"\n' for path in listings))
    sources = [folder / "bindings.cpp", *sorted(CHECKOUT.glob("cpp/kernels/**/*.cpp"))]
    objects = [folder / f"{source.parent.name}-{source.stem}.o" for source in sources]
    command = [*os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", "").split(), *compiler.split()]
    options = [*FLAGS.split(), *(f"-I{path}" for path in (HERE, CHECKOUT / "cpp", folder, EIGEN))]

    def compile_one(source: Path, output: Path) -> None:
        subprocess.run([*command, *options, "-c", source, "-o", output], check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_one, sources, objects))
    program = folder / "kernels.exe"
    subprocess.run([*compiler.split(), *objects, "-static", "-pthread", "-o", program], check=True)
    return [emulator, str(program)]


@cache
def windows_level() -> int:
    """As the Windows build itself finds it."""
    core = RemoteCore(build("windows-base"))
    level = core.cpu_level()
    core.close()
    return level


def main() -> None:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    os.environ |= {"WINEDEBUG": "-all", "WINEPREFIX": str(CHECKOUT / "build" / "cross" / "wine")}
    failed = []
    for target in words[:split] or TARGETS:
        level = target.removeprefix("windows-")
        if level in LEVELS and list(LEVELS).index(level) > windows_level():
            print(f"{target}: this processor cannot run it")
            continue
        remote = {"FACTORKIT_REMOTE": shlex.join(build(target)), "FACTORKIT_BACKEND": "native"}
        pytest = [sys.executable, "-m", "pytest", "-q", *PLUGINS, *words[split + 1 :]]
        environment = os.environ | remote | {"PYTHONPATH": f"{HERE}{os.pathsep}{HERE.parent}"}
        if subprocess.run(pytest, cwd=CHECKOUT, env=environment).returncode:
            failed.append(target)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
